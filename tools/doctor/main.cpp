// The part of `sennit doctor` that needs the core's internals. It prints lines of JSON.
//
//   sennit-doctor machine, sennit-doctor gpus
//       prints the findings about those
//   sennit-doctor launch
//       prints {rank, size}, as the launcher's variables give them
//   sennit-doctor links MILLISECONDS [ADDRESS RANK SIZE]
//       reads this rank's findings, tests the links and prints {reports}; then reads whether those
//       were healthy, and ends with the whole job's status
//
// On an error, every mode prints {cause, error}.
#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "base/error.hpp"
#include "base/json.hpp"
#include "connect/hello.hpp"
#include "links.hpp"
#include "machine.hpp"
#include "record/format.hpp"
#include "reduce/kernels.hpp"
#include "store/launcher.hpp"

namespace sennit::doctor {
namespace {

void print_line(const std::string& line) { std::cout << line << '\n' << std::flush; }

std::string read_line() {
  std::string line;
  std::getline(std::cin, line);
  return line;
}

std::string describe_launch() {
  // Only the rank and size are wanted here. A missing MASTER_ADDR or MASTER_PORT is reported on
  // joining, and does not matter if the user gives an address.
  Environment environment = process_environment();
  environment["MASTER_ADDR"] = "localhost";
  environment["MASTER_PORT"] = "1";
  const store::Launch launch = store::detect_launch(environment);
  return json::object({{"rank", json::number(launch.rank)}, {"size", json::number(launch.size)}});
}

std::string describe_build() {
  std::vector<std::string> kernels;
  for (const InstructionSet& set : instruction_sets()) kernels.emplace_back(set.name);
  const auto line = [](const auto&... parts) { return json::text(concat(parts...)); };
  return json::object(
      {{"built", line("for ", SENNIT_BUILT_FOR, " by ", SENNIT_BUILT_BY)},
       {"formats", line("protocol ", kProtocolVersion, ", record ", record::kVersion)},
       {"kernels", line(kernels.back(), " is used; this processor can run ", join(kernels, ", "))},
       {"links", line("shared memory, TCP, RDMA with libibverbs, TLS with OpenSSL")},
       {"CUDA", line("kernels as PTX, with the driver and NCCL")},
       {"", line("Those libraries are loaded if present: `sennit doctor` looks for them.")}});
}

bool test_links(std::span<const std::string> arguments) {
  const std::string findings = read_line();
  const GroupOptions options{.name = "doctor",
                             .timeout = std::chrono::milliseconds(std::stoll(arguments[0]))};
  Group world = arguments.size() == 1 ? Group::from_environment(options)
                                      : Group::from_address(arguments[1], std::stoi(arguments[2]),
                                                            std::stoi(arguments[3]), options);
  Links links(world, options.timeout);
  links.test();
  const std::vector<std::string> reports = links.collect(findings);
  print_line(json::object({{"reports", json::list(reports)}}));
  // A launcher ends the job when one rank fails, so none ends before rank 0 has shown its report.
  return links.share_verdict(read_line() == "true");
}

int run(std::span<const std::string> arguments) try {
  const std::string mode = arguments.empty() ? "" : arguments.front();
  if (mode == "links" && (arguments.size() == 2 || arguments.size() == 5)) {
    return test_links(arguments.subspan(1)) ? 0 : 1;
  }
  if (mode == "machine") {
    print_line(examine_machine());
  } else if (mode == "gpus") {
    print_line(examine_gpus());
  } else if (mode == "build") {
    print_line(describe_build());
  } else if (mode == "launch") {
    print_line(describe_launch());
  } else {
    refuse("this program is run by `sennit doctor`");
  }
  return 0;
} catch (const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  print_line(
      json::object({{"cause", json::text(name(ours != nullptr ? ours->cause() : Cause::system))},
                    {"error", json::text(message_of(error))}}));
  return 1;
}

}  // namespace
}  // namespace sennit::doctor

int main(int count, char** words) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // As in Python, so that a limit on the size of files is an error that can be explained.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  return sennit::doctor::run(std::vector<std::string>(words + 1, words + count));
}
