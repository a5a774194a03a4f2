#include "store/launcher.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <optional>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "net/socket.hpp"

namespace sennit::store {
namespace {

// MASTER_PORT is torch's, and other jobs tend to take those just after it.
constexpr int kPortOffset = 211;
constexpr int kPorts = 8;
// Without MASTER_PORT, a job's identity picks from this range, which lies below the ephemeral one.
constexpr int kFirstDerivedPort = 20000;
constexpr int kDerivedPorts = 9000;

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  // Empty if unset.
  [[nodiscard]] std::string text(std::string_view name) const {
    const auto found = environment_.find(name);
    return found == environment_.end() ? "" : std::string(trimmed(found->second));
  }
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }
  [[nodiscard]] std::string show(std::string_view name) const {
    return concat(name, "=", printable(text(name)));
  }

  // The variable must be set.
  [[nodiscard]] int number(std::string_view name, int least, int most = INT_MAX) const {
    const std::string value = text(name);
    const char* end = value.data() + value.size();
    int result = 0;
    const auto [stop, error] = std::from_chars(value.data(), end, result);
    if (error != std::errc{} || stop != end || result < least || result > most) {
      refuse(show(name), " is not valid: it must be a whole number from ", least,
             most == INT_MAX ? " up" : concat(" to ", most));
    }
    return result;
  }

 private:
  const Environment& environment_;
};

// Identifies a job by the pid of Hydra's proxy, whose socket every rank on the host holds in
// PMI_FD. Hydra itself gives jobs no name.
std::string hydra_proxy(const Variables& variables) {
  if (!variables.has("PMI_FD")) return {};
  const auto peer = socket_option<ucred>(variables.number("PMI_FD", 0), SOL_SOCKET, SO_PEERCRED);
  return peer && peer->pid > 0 ? concat("hydra ", peer->pid) : "";
}

// The first host of a Slurm list such as "node[07-09,12],login".
std::string first_host(const Variables& variables, std::string_view name) {
  const std::string list = variables.text(name);
  std::string host;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    const std::size_t close = list.find(']', at);
    if (close == std::string::npos)
      refuse(variables.show(name), " is not a list of hosts. Set MASTER_ADDR to rank 0's host.");
    host += list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    at = close;
  }
  return host;
}

// What a launcher says of the job as a whole. Each part is empty or false if it does not say.
struct Job {
  std::string identity{};
  std::string first_host{};
  bool is_on_one_host = false;
};

bool all_are_local(const Variables& variables, std::string_view local_size, int size) {
  if (!variables.has(local_size)) return false;
  const int local = variables.number(local_size, 1);
  if (local > size) refuse(variables.show(local_size), " contradicts the job's size of ", size);
  return local == size;
}

Job torchrun_job(const Variables& variables, int size) {
  return {.is_on_one_host = all_are_local(variables, "LOCAL_WORLD_SIZE", size) &&
                            variables.has("TORCHELASTIC_RUN_ID")};
}

Job open_mpi_job(const Variables& variables, int size) {
  return {.identity = variables.text("PMIX_NAMESPACE"),
          .is_on_one_host = all_are_local(variables, "OMPI_COMM_WORLD_LOCAL_SIZE", size)};
}

Job hydra_job(const Variables& variables, int size) {
  if (!all_are_local(variables, "MPI_LOCALNRANKS", size)) return {};
  return {.identity = hydra_proxy(variables), .is_on_one_host = true};
}

Job slurm_job(const Variables& variables, int /*size*/) {
  // A batch script has the variables of a rank 0, though it is the only process.
  if (!variables.has("SLURM_STEP_ID")) {
    if (variables.has("MASTER_ADDR")) return {};
    refuse("SLURM_PROCID is set but SLURM_STEP_ID is not. Start the ranks with srun.");
  }
  // The list of nodes is sorted, so it starts with rank 0's only if Slurm placed the ranks.
  const bool is_placed_by_user = variables.text("SLURM_DISTRIBUTION").starts_with("arbitrary");
  return {.identity = concat("slurm ", variables.text("SLURM_JOB_ID"), ".",
                             variables.text("SLURM_STEP_ID")),
          .first_host = is_placed_by_user ? "" : first_host(variables, "SLURM_STEP_NODELIST"),
          .is_on_one_host = variables.text("SLURM_STEP_NUM_NODES") == "1"};
}

struct Launcher {
  std::string_view rank;
  std::string_view size;
  Job (*job)(const Variables& variables, int size);
  std::string_view how_to_export{};
};

constexpr Launcher kTorchrun{"RANK", "WORLD_SIZE", torchrun_job};
constexpr Launcher kOpenMpi{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", open_mpi_job,
                            ", as with `mpirun -x`"};
constexpr Launcher kHydra{"PMI_RANK", "PMI_SIZE", hydra_job, ", as with `mpiexec -genv`"};
constexpr Launcher kSlurm{"SLURM_PROCID", "SLURM_NTASKS", slurm_job};
// A step may have fewer tasks than its allocation.
constexpr Launcher kSlurmStep{kSlurm.rank, "SLURM_STEP_NUM_TASKS", slurm_job};
constexpr std::array kInnermostFirst{&kTorchrun, &kOpenMpi, &kHydra, &kSlurm};

// These show that the process is one of several, though they do not say enough to join. The last
// five come from launchers that Sennit does not read.
constexpr std::array kOtherSigns{"MASTER_ADDR",        "MASTER_PORT",         "LOCAL_RANK",
                                 "PMIX_RANK",          "MV2_COMM_WORLD_RANK", "PALS_RANKID",
                                 "JSM_NAMESPACE_RANK", "FLUX_TASK_RANK"};

bool shows_a_launcher(const Variables& variables) {
  return std::ranges::any_of(kInnermostFirst, [&](const Launcher* launcher) {
    return variables.has(launcher->rank) || variables.has(launcher->size);
  });
}

Launch alone() { return {.address = LocalAddress{}, .job = concat("alone ", random_word())}; }

const Launcher& find_launcher(const Variables& variables) {
  // srun can set PMI_RANK too, and then its own variables say more.
  const bool pmi_is_slurms = variables.has(kSlurm.rank) && !variables.has("MPI_LOCALNRANKS");
  for (const Launcher* launcher : kInnermostFirst) {
    if (!variables.has(launcher->rank) || (launcher == &kHydra && pmi_is_slurms)) continue;
    if (launcher == &kSlurm && variables.has(kSlurmStep.size)) return kSlurmStep;
    if (!variables.has(launcher->size))
      refuse(launcher->rank, " is set but ", launcher->size,
             " is not. Set it to the number of ranks.");
    return *launcher;
  }
  for (const Launcher* launcher : kInnermostFirst) {
    if (variables.has(launcher->size))
      refuse(launcher->size, " is set but ", launcher->rank,
             " is not. Start the ranks with torchrun, mpirun or srun, or set it to this process's "
             "rank.");
  }
  refuse(
      "no launcher's variables are set. Start the ranks with torchrun, mpirun or srun, or set "
      "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.");
}

// Job scripts often export RANK or WORLD_SIZE themselves, and sometimes wrongly.
void check_exports(const Variables& variables, const Launcher& chosen, const Launch& launch) {
  if (variables.has("TORCHELASTIC_RUN_ID")) return;
  const auto contradiction = [&](std::string_view exported, std::string_view other) {
    refuse(variables.show(exported), " contradicts ", variables.show(other), ". Correct or unset ",
           exported, ".");
  };
  if (&chosen != &kTorchrun) {
    if (variables.has(kTorchrun.size) && variables.number(kTorchrun.size, 1) != launch.size)
      contradiction(kTorchrun.size, chosen.size);
    return;
  }
  // Slurm is left out: a batch script's SLURM_PROCID is 0 in every process that it starts.
  for (const Launcher* outer : {&kOpenMpi, &kHydra}) {
    if (variables.text(outer->size) == std::to_string(launch.size) && variables.has(outer->rank) &&
        variables.number(outer->rank, 0) != launch.rank) {
      contradiction(kTorchrun.rank, outer->rank);
    }
  }
}

std::uint16_t first_port(std::optional<int> master_port, const std::string& identity) {
  if (!master_port)
    return static_cast<std::uint16_t>(kFirstDerivedPort + (mix(0, identity) % kDerivedPorts));
  const bool fits_above = *master_port + kPortOffset + kPorts <= UINT16_MAX;
  return static_cast<std::uint16_t>(*master_port + (fits_above ? kPortOffset : -kPortOffset));
}

}  // namespace

Launch detect_launch(const Environment& environment, bool or_alone) {
  const Variables variables(environment);
  if (or_alone && !shows_a_launcher(variables)) {
    for (const char* sign : kOtherSigns) {
      // An MPI library that starts alone gives its own process this one.
      if (!variables.has(sign) || variables.show(sign) == "PMIX_RANK=0") continue;
      refuse(sign, " is set but RANK and WORLD_SIZE are not. Set them too, or unset ", sign,
             " to run alone.");
    }
    return alone();
  }
  const Launcher& launcher = find_launcher(variables);
  Launch launch;
  launch.rank = variables.number(launcher.rank, 0);
  launch.size = variables.number(launcher.size, 1);
  if (launch.rank >= launch.size) {
    refuse(variables.show(launcher.rank), " contradicts ", variables.show(launcher.size),
           ": ranks count from 0");
  }
  check_exports(variables, launcher, launch);
  if (launch.size == 1) return alone();
  launch.address = LocalAddress{};

  const Job job = launcher.job(variables, launch.size);
  std::string host = variables.has("MASTER_ADDR") ? variables.text("MASTER_ADDR") : job.first_host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  std::optional<int> master_port;
  if (variables.has("MASTER_PORT")) master_port = variables.number("MASTER_PORT", 1, UINT16_MAX);

  const bool lacks_host = host.empty() && !job.is_on_one_host;
  const bool lacks_port = !master_port && job.identity.empty();
  if (lacks_host || lacks_port) {
    refuse("the ranks have no place to meet. On every rank, set ",
           lacks_host ? "MASTER_ADDR to rank 0's host" : "",
           lacks_host && lacks_port ? " and " : "",
           lacks_port ? "MASTER_PORT to a port that no other job there uses" : "",
           launcher.how_to_export, ".");
  }
  launch.job = concat(job.identity, " ", master_port.value_or(0), " ",
                      variables.text("TORCHELASTIC_RUN_ID"));
  if (!job.is_on_one_host)
    launch.address = TcpAddress{host, first_port(master_port, job.identity), kPorts};
  return launch;
}

}  // namespace sennit::store
