// A group of ranks and the calls that they make together.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sennit/buffer.hpp"
#include "sennit/dtype.hpp"
#include "sennit/error.hpp"
#include "sennit/export.hpp"
#include "sennit/store.hpp"
#include "sennit/wait_hooks.hpp"
#include "sennit/work.hpp"

namespace sennit {

class Member;
namespace detail {
struct Operator;
}

// How a call on CUDA memory is waited for. See docs/cuda.md.
enum class CudaWait : std::uint8_t {
  by_setting,  // as SENNIT_CUDA_WAIT says, and otherwise `host`
  host,        // a blocking call, and Work::wait(), return when the GPU has finished
  stream,      // they make the call's stream wait, and return at once
};

struct GroupOptions {
  std::string name = "world";  // shown in errors and warnings
  // How long joining, or a call, may go without progress before it fails.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  // The numbers by which messages and Error::ranks() name the members. Empty means 0, 1, 2...
  // Members that meet through a store must give the same list: another list is another group.
  std::vector<int> global_ranks{};

  // For bindings: see sennit/detail.hpp.
  WaitHooks hooks{};
  bool names_may_differ = false;

  CudaWait cuda_wait = CudaWait::by_setting;  // the same on every member
  // If no launcher has started this process, from_environment() makes a group of one. Some of a
  // launcher's variables without the rest are still an error.
  bool or_alone = false;
};

struct CallOptions {
  // If set, the call returns at once with a pending Work, and its buffers must stay valid until
  // that is done.
  bool async = false;
  std::chrono::milliseconds timeout{0};  // zero means the group's
  // For CUDA memory, a cudaStream_t: the call starts after the work that is on it now. In the
  // host wait, its outputs are ready for every stream once it is done. In stream order, a blocking
  // call or Work::wait() makes this stream wait for it, and a graph that it is capturing takes it.
  void* stream = nullptr;

  // For bindings: see sennit/detail.hpp.
  std::span<const std::int64_t> shape{};
  std::shared_ptr<void> keep_alive{};
  bool only_check = false;
  bool on_given_stream = false;
  bool has_equal_parts = false;
  const detail::Operator* function = nullptr;
};

inline constexpr int kAnySource = -1;
inline constexpr std::int64_t kAnyTag = std::numeric_limits<std::int64_t>::min();

// What Group::probe() tells of a message.
struct MessageInfo {
  int source = 0;
  std::int64_t tag = 0;
  DType dtype = DType::byte;
  std::size_t count = 0;
  bool on_device = false;  // it is sent from CUDA memory
};

// This process's membership of a group. Every member must make the same collective calls in the
// same order; calls that differ are an Error on every member. Thread-safe.
//
// A call's buffers must all have one dtype. Only outputs are written, and inputs and outputs may
// overlap in any way: results come from the inputs as they were before the call, and memory that
// several outputs share gets the last one's values. The usual in-place forms, in which a rank's
// single buffer is its own part of the other, cost no copy.
//
// Collectives on host memory and on CUDA memory form two sequences, each with an order of its own.
// A barrier belongs to the first, and in the host wait comes after this rank's earlier collectives
// of both.
class SENNIT_API Group {
 public:
  // Joins the `size` ranks that meet through `store`, and returns when all have.
  Group(Store& store, int rank, int size, const GroupOptions& options = {});
  Group(Group&& other) noexcept;
  Group& operator=(Group&& other) noexcept;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();  // calls close()

  // Joins the job that torchrun, mpirun or srun started, or that RANK, WORLD_SIZE, MASTER_ADDR and
  // MASTER_PORT describe. MASTER_PORT itself is left free for torch.distributed. Groups that are
  // made at the same time by from_environment() or from_address() need different names.
  [[nodiscard]] static Group from_environment(const GroupOptions& options = {});
  // Joins the ranks that meet at "tcp://host:port", where rank 0 listens until all have joined, or
  // at "file://directory", a directory that all ranks share.
  [[nodiscard]] static Group from_address(std::string_view address, int rank, int size,
                                          const GroupOptions& options = {});

  // Returns the text by which other processes can make a group with this one. It is the same for
  // the life of the process. Whoever has it can connect, so publish it only within the job.
  [[nodiscard]] static std::string own_handle();
  // Joins the processes whose handles are given, ranked in that order. It needs no store, and keeps
  // the links that they have. All must give the same handles, name and `epoch`. A process can use
  // an epoch only once with each name, even if that attempt fails.
  [[nodiscard]] static Group from_handles(std::span<const std::string> handles, std::int64_t epoch,
                                          const GroupOptions& options = {});

  // Returns a new group of the given members, ranked in the order given. Exactly those members must
  // call this, with the same name. It needs no store, and works after this group has failed or been
  // closed, so survivors can carry on. Members keep their global ranks, unless `options` gives
  // others.
  [[nodiscard]] Group subgroup(std::span<const int> ranks, const GroupOptions& options = {});

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  void set_timeout(std::chrono::milliseconds timeout);
  // Returns the group's failure, or null. A rank may learn of a failure between its calls.
  [[nodiscard]] std::exception_ptr error() const;

  Work all_reduce(Buffer data, Reduction reduction = {}, const CallOptions& options = {});
  // Like all_reduce(), and leaves `input` as it is. Ranks may mix the two.
  Work all_reduce_into(ConstBuffer input, Buffer output, Reduction reduction = {},
                       const CallOptions& options = {});
  // Gives rank r the bits of an all_reduce over ranks 0 to r.
  Work scan(Buffer data, Reduction reduction = {}, const CallOptions& options = {});
  // Does that over ranks 0 to r - 1, and gives rank 0 the operator's identity. Op::avg has none.
  Work exclusive_scan(Buffer data, Reduction reduction = {}, const CallOptions& options = {});
  // Writes `data` on the root only.
  Work reduce(Buffer data, int root, Reduction reduction = {}, const CallOptions& options = {});
  Work reduce_scatter(ConstParts input, Buffer output, Reduction reduction = {},
                      const CallOptions& options = {});
  Work broadcast(Buffer data, int root, const CallOptions& options = {});
  Work all_gather(ConstBuffer input, Parts output, const CallOptions& options = {});
  // In gather and scatter, the parts are used on the root only. Each must be as long as its rank's
  // single buffer.
  Work gather(ConstBuffer input, Parts output, int root, const CallOptions& options = {});
  Work scatter(ConstParts input, Buffer output, int root, const CallOptions& options = {});
  Work all_to_all(ConstParts input, Parts output, const CallOptions& options = {});
  Work barrier(const CallOptions& options = {});

  // Messages are matched by source and tag, in order, and must agree in dtype, in count and in
  // whether they are in CUDA memory. Tags lie within +-2^47. A send of up to 64 KiB normally
  // completes before its receive is posted. A receive may give kAnySource and kAnyTag.
  Work send(ConstBuffer data, int destination, std::int64_t tag = 0,
            const CallOptions& options = {});
  Work recv(Buffer data, int source, std::int64_t tag = 0, const CallOptions& options = {});
  // Waits for the message that such a receive would get, describes it, and leaves it. Returns
  // nullopt if none has come within `timeout`, which may be zero. Without one, it fails as a
  // receive does. Another thread's receive may take the message meanwhile.
  std::optional<MessageInfo> probe(
      int source = kAnySource, std::int64_t tag = kAnyTag,
      std::chrono::milliseconds timeout = std::chrono::milliseconds::max());

  // Gives pending calls a few seconds to finish, warns of those that it then drops, and leaves the
  // group. Other members get an error only if they wait for this one. close() and abort() may be
  // called repeatedly, and in any order.
  void close() noexcept;
  // Fails the group on every member, and leaves it at once.
  void abort() noexcept;

  // Older names of functions in sennit/detail.hpp.
  Work enqueue(std::function<void()> body, int device = kHost, void* stream = nullptr);
  void await_turn(int device = kHost);

 private:
  friend class Member;
  explicit Group(std::shared_ptr<Member> member);

  std::shared_ptr<Member> member_;
};

// The older name of a function in sennit/detail.hpp.
SENNIT_API void close_all_groups() noexcept;

}  // namespace sennit
