#include "cuda/doubles/machine.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

namespace sennit::test_gpu {
namespace {

thread_local int calls_until_failure = 0;

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : otherwise;
}

Options read_options() {
  Options options;
  const std::map<std::string, int*> fields{{"gpus", &options.gpus},
                                           {"seed", &options.seed},
                                           {"unified", &options.unified},
                                           {"one_queue", &options.one_queue},
                                           {"pinning", &options.pinning},
                                           {"peers", &options.peers},
                                           {"lose", &options.lose_from},
                                           {"above", &options.above},
                                           {"hang", &options.hang},
                                           {"nccl_version", &options.nccl_version},
                                           {"nccl_joins", &options.nccl_joins},
                                           {"nccl_calls", &options.nccl_calls}};
  std::istringstream words(variable("TEST_GPU", ""));
  for (std::string name; std::getline(words >> std::ws, name, '=');) {
    if (!fields.contains(name)) violation("TEST_GPU has no option " + name);
    words >> *fields.at(name);
    if (name == "lose") words.ignore() >> options.lose_to;
  }
  return options;
}

// Each entry is a number, or a UUID, whose last two digits are the number.
std::vector<int> read_visible(int gpus) {
  std::vector<int> visible;
  std::istringstream list(variable("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7"));
  for (std::string entry; std::getline(list, entry, ',');) {
    const bool is_uuid = entry.starts_with("GPU-") && entry.size() == 40;
    const int gpu = std::stoi(is_uuid ? entry.substr(38) : entry, nullptr, 16);
    if (gpu < 0 || gpu >= gpus) break;
    visible.push_back(gpu);
  }
  return visible;
}

bool is_doomed() {
  if (calls_until_failure <= 0) return false;
  return --calls_until_failure == 0;
}

}  // namespace

Machine::Machine() : options(read_options()), visible(read_visible(options.gpus)) {
  for (int gpu = 0; gpu < options.gpus; ++gpu) {
    contexts.push_back(keep<cuda::OpaqueContext>(gpu));
    default_streams.push_back(keep<cuda::OpaqueStream>(gpu));
  }
}

void Machine::add_to(const std::string& what, std::int64_t amount) {
  const std::scoped_lock lock(mutex);
  counts[what] += amount;
}

int Machine::gpu_of(int device) const {
  if (device < 0 || device >= std::ssize(visible)) violation("there is no such device");
  return visible[static_cast<std::size_t>(device)];
}

cuda::OpaqueStream& Machine::queue(cuda::Stream stream) {
  constexpr std::uintptr_t kLastSpecialStream = 2;
  if (reinterpret_cast<std::uintptr_t>(stream) <= kLastSpecialStream) {
    return *default_streams.at(static_cast<std::size_t>(current_gpu()));
  }
  if (stream->gpu != current_gpu()) violation("a stream was used in another context");
  return *stream;
}

std::uint64_t Machine::enqueue(cuda::Stream stream, std::function<bool()> step) {
  if (queue(stream).is_capturing) violation("work went into a graph");
  return scheduler.add(current_gpu(), &queue(stream), std::move(step));
}

Machine& machine() {
  static Machine& only = *new Machine;
  return only;
}

cuda::Uuid uuid_of(int gpu) {
  cuda::Uuid uuid{0x7e, 0x57};
  uuid.back() = static_cast<std::uint8_t>(gpu);
  return uuid;
}

std::vector<cuda::Context>& context_stack() {
  thread_local std::vector<cuda::Context> stack;
  return stack;
}

int current_gpu() { return context_stack().empty() ? -1 : context_stack().back()->gpu; }

int enter(Needs needs, const char* function) {
  machine().add_to(function, 1);
  if (needs == Needs::context && current_gpu() < 0) return kInvalidContext;
  return is_doomed() ? kOutOfMemory : cuda::kSuccess;
}

}  // namespace sennit::test_gpu

const sennit::test_gpu::Controls* test_gpu_controls() {
  using namespace sennit::test_gpu;
  static const Controls controls{
      .options = machine().options,
      .count = [](const std::string& what) -> std::int64_t {
        constexpr std::string_view kPending = "pending on ";
        if (what.starts_with(kPending)) {
          return machine().scheduler.pending(std::stoi(what.substr(kPending.size())));
        }
        const std::scoped_lock lock(machine().mutex);
        return machine().counts[what];
      },
      .fail_call = [](int n) { return std::exchange(calls_until_failure, n) > 0; },
      .is_doomed = is_doomed,
      .current_gpu = current_gpu,
      .view =
          [](Pointer start, std::size_t bytes) {
            return machine().memory.view(current_gpu(), start, bytes).data;
          },
      .enqueue =
          [](sennit::cuda::Stream stream, std::function<bool()> step) {
            machine().enqueue(stream, std::move(step));
            machine().add_to("NCCL kernels", 1);
          }};
  return &controls;
}
