// A libnccl.so.2 on the test driver, for ranks that are threads of one process. Like the real one,
// it launches late, occupies the GPU until all ranks have come, and hangs on a link that loses
// data.
#include "cuda/nccl.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "cuda/doubles/test_gpu.hpp"
#include "support/reference.hpp"

namespace sennit::test_gpu {
namespace {

using cuda::Nccl;
using Data = std::vector<std::byte>;

constexpr int kSystemError = 2;
constexpr int kInvalidUsage = 5;
constexpr int kAnyone = -1;

// One call of a group. A piece of data is known by its sender, its receiver and a serial number.
struct Transfer {
  using Key = std::tuple<int, int, std::uint64_t>;

  std::string what;  // which all its ranks must agree on
  std::optional<Key> gives;
  std::span<const std::byte> input;
  std::vector<Key> takes;
  std::function<Data(const std::vector<Data>&)> combine;
  std::span<std::byte> output;
};

struct World {
  std::map<int, int> gpus;  // by rank
  std::map<Transfer::Key, std::pair<std::string, Data>> given;
};

struct Library {
  std::mutex mutex;
  std::map<std::string, World> worlds;
  std::vector<std::shared_ptr<cuda::OpaqueCommunicator>> communicators;
  int ids = 0;
};

Library& library() {
  static Library& only = *new Library;
  return only;
}

const Controls& gpu() { return *test_gpu_controls(); }

}  // namespace
}  // namespace sennit::test_gpu

struct sennit::cuda::OpaqueCommunicator {
  test_gpu::World& world;
  int rank;
  int size;
  std::atomic<bool> is_aborted = false;
  int launches = 0;
  std::map<std::pair<int, int>, std::uint64_t> serials{};
  std::vector<test_gpu::Transfer> unlaunched{};
  Stream stream = nullptr;
  int polls_until_launch = 0;
};

namespace sennit::test_gpu {
namespace {

thread_local bool is_in_group = false;

DType dtype_for(Nccl::Type type) {
  using enum DType;
  return std::array{int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16}
      .at(static_cast<std::size_t>(type));
}

std::span<std::byte> view(const void* start, std::size_t bytes) {
  if (bytes == 0) violation("NCCL was given an empty transfer");
  return {gpu().view(reinterpret_cast<cuda::Pointer>(start), bytes), bytes};
}

Data joined(const std::vector<Data>& parts) {
  Data all;
  for (const Data& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// The `index`-th `bytes` of the reduction.
auto reduced(Nccl::Type type, Nccl::Operator op, std::size_t bytes, int index) {
  return [=](const std::vector<Data>& inputs) {
    constexpr std::array kOps{Op::sum, Op::product, Op::max, Op::min, Op::avg};
    const Data all =
        reference_reduce(dtype_for(type), kOps.at(static_cast<std::size_t>(op)), inputs);
    const auto part = std::span(all).subspan(bytes * static_cast<std::size_t>(index), bytes);
    return Data(part.begin(), part.end());
  };
}

int add(Nccl::Communicator comm, cuda::Stream stream, Transfer transfer) {
  if (!is_in_group || comm->polls_until_launch > 0) violation("NCCL was called while it was busy");
  if (gpu().is_doomed()) return kSystemError;
  comm->stream = stream;
  comm->unlaunched.push_back(std::move(transfer));
  return cuda::kSuccess;
}

// Every rank gives, if only nothing, and takes from all.
int add_collective(Nccl::Communicator comm, cuda::Stream stream, Transfer transfer) {
  const std::uint64_t serial = ++comm->serials[{kAnyone, kAnyone}];
  transfer.gives = {comm->rank, kAnyone, serial};
  for (int rank = 0; rank < comm->size; ++rank) transfer.takes.emplace_back(rank, kAnyone, serial);
  return add(comm, stream, std::move(transfer));
}

bool has_lossy_link(const World& world) {
  const auto has = [&world](int wanted) {
    return std::ranges::any_of(world.gpus, [wanted](auto entry) { return entry.second == wanted; });
  };
  return has(gpu().options.lose_from) && has(gpu().options.lose_to);
}

// Returns whether the transfer is complete.
bool take(const World& world, const Transfer& transfer) {
  const auto is_there = [&world](const Transfer::Key& key) { return world.given.contains(key); };
  if (!std::ranges::all_of(transfer.takes, is_there)) return false;
  std::vector<Data> inputs;
  for (const Transfer::Key& key : transfer.takes) {
    const auto& [what, data] = world.given.at(key);
    if (what != transfer.what) violation("NCCL was given " + what + " and " + transfer.what);
    inputs.push_back(data);
  }
  if (!transfer.output.empty())
    std::ranges::copy(transfer.combine(inputs), transfer.output.begin());
  return true;
}

void launch(Nccl::Communicator comm) {
  const bool is_stuck = comm->launches++ == gpu().options.nccl_calls;
  auto kernel = [=, transfers = std::exchange(comm->unlaunched, {})]() mutable {
    const std::scoped_lock lock(library().mutex);
    if (comm->is_aborted || is_stuck || has_lossy_link(comm->world)) return comm->is_aborted.load();
    for (Transfer& transfer : transfers) {
      if (const auto key = std::exchange(transfer.gives, std::nullopt)) {
        comm->world.given[*key] = {transfer.what, {transfer.input.begin(), transfer.input.end()}};
      }
    }
    std::erase_if(transfers, [comm](const Transfer& one) { return take(comm->world, one); });
    return transfers.empty();
  };
  gpu().enqueue(comm->stream, std::move(kernel));
}

std::string described(const char* name, std::size_t bytes, int root = 0) {
  return name + (' ' + std::to_string(bytes)) + ' ' + std::to_string(root);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names
using cuda::kSuccess;
using cuda::Stream;
using Comm = Nccl::Communicator;

TEST_GPU_API const char* ncclGetErrorString(int /*result*/) { return "the stand-in refuses"; }

TEST_GPU_API int ncclGetVersion(int* version) {
  *version = gpu().options.nccl_version;
  return kSuccess;
}

TEST_GPU_API int ncclGetUniqueId(Nccl::Id* id) {
  if (gpu().is_doomed()) return kSystemError;
  const std::scoped_lock lock(library().mutex);
  *id = {};
  std::ranges::copy(std::to_string(++library().ids), id->bytes.begin());
  return kSuccess;
}

TEST_GPU_API int ncclCommInitRankConfig(Comm* comm, int size, Nccl::Id id, int rank,
                                        Nccl::Config* config) {
  if (gpu().is_doomed()) return kSystemError;
  if (config->blocking != 0 || gpu().current_gpu() < 0) return kInvalidUsage;
  const std::scoped_lock lock(library().mutex);
  World& world = library().worlds[id.bytes.data()];
  world.gpus[rank] = gpu().current_gpu();
  *comm =
      library().communicators.emplace_back(new cuda::OpaqueCommunicator{world, rank, size}).get();
  return Nccl::kInProgress;
}

TEST_GPU_API int ncclCommGetAsyncError(Comm comm, int* state) {
  if (comm->is_aborted) violation("a communicator was used after its end");
  if (!comm->unlaunched.empty() && ++comm->polls_until_launch == 3) {
    comm->polls_until_launch = 0;
    launch(comm);
  }
  const std::scoped_lock lock(library().mutex);
  const bool has_joined =
      std::ssize(comm->world.gpus) == comm->size && gpu().options.nccl_joins != 0;
  *state = has_joined && comm->unlaunched.empty() ? kSuccess : Nccl::kInProgress;
  return kSuccess;
}

TEST_GPU_API int ncclCommAbort(Comm comm) {
  if (comm->is_aborted.exchange(true)) violation("a communicator was aborted twice");
  return kSuccess;
}

TEST_GPU_API int ncclGroupStart() {
  if (std::exchange(is_in_group, true)) violation("a group of NCCL calls was left open");
  return kSuccess;
}

TEST_GPU_API int ncclGroupEnd() {
  is_in_group = false;
  return gpu().is_doomed() ? kSystemError : Nccl::kInProgress;
}

TEST_GPU_API int ncclReduce(const void* from, void* to, std::size_t count, Nccl::Type type,
                            Nccl::Operator op, int root, Comm comm, Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const auto output =
      root == comm->rank || root == kAnyone ? view(to, bytes) : std::span<std::byte>();
  return add_collective(comm, stream,
                        {described("reduce", bytes, root),
                         {},
                         view(from, bytes),
                         {},
                         reduced(type, op, bytes, 0),
                         output});
}

TEST_GPU_API int ncclAllReduce(const void* from, void* to, std::size_t count, Nccl::Type type,
                               Nccl::Operator op, Comm comm, Stream stream) {
  return ncclReduce(from, to, count, type, op, kAnyone, comm, stream);
}

TEST_GPU_API int ncclReduceScatter(const void* from, void* to, std::size_t count, Nccl::Type type,
                                   Nccl::Operator op, Comm comm, Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const auto input = view(from, bytes * static_cast<std::size_t>(comm->size));
  return add_collective(comm, stream,
                        {described("reduce_scatter", bytes),
                         {},
                         input,
                         {},
                         reduced(type, op, bytes, comm->rank),
                         view(to, bytes)});
}

TEST_GPU_API int ncclBroadcast(const void* from, void* to, std::size_t count, Nccl::Type type,
                               int root, Comm comm, Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const auto input = root == comm->rank ? view(from, bytes) : std::span<std::byte>();
  return add_collective(
      comm, stream, {described("broadcast", bytes, root), {}, input, {}, joined, view(to, bytes)});
}

TEST_GPU_API int ncclAllGather(const void* from, void* to, std::size_t count, Nccl::Type type,
                               Comm comm, Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const auto output = view(to, bytes * static_cast<std::size_t>(comm->size));
  return add_collective(
      comm, stream, {described("all_gather", bytes), {}, view(from, bytes), {}, joined, output});
}

TEST_GPU_API int ncclSend(const void* from, std::size_t count, Nccl::Type type, int peer, Comm comm,
                          Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const Transfer::Key key{comm->rank, peer, ++comm->serials[{comm->rank, peer}]};
  return add(comm, stream, {described("send", bytes), key, view(from, bytes), {}, {}, {}});
}

TEST_GPU_API int ncclRecv(void* to, std::size_t count, Nccl::Type type, int peer, Comm comm,
                          Stream stream) {
  const std::size_t bytes = count * size_of(dtype_for(type));
  const Transfer::Key key{peer, comm->rank, ++comm->serials[{peer, comm->rank}]};
  return add(comm, stream, {described("send", bytes), {}, {}, {key}, joined, view(to, bytes)});
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::test_gpu
