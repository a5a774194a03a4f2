// The c10d::Backend that serves one of torch's process groups with one Sennit group.
#pragma once

#include <torch/version.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "joining.hpp"
#include "sennit/detail.hpp"
#include "stream_work.hpp"
#include "tensors.hpp"
#include "work.hpp"

#define SENNIT_TORCH_FROM_2_14 (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14)
#if SENNIT_TORCH_FROM_2_14
#define SENNIT_OVERRIDE_FROM_2_14 override
#else
#define SENNIT_OVERRIDE_FROM_2_14
#endif

namespace sennit::adapter {

class Checks;

using TensorVector = std::vector<Tensor>;
using TensorVectors = std::vector<TensorVector>;

inline constexpr const char* kBackendName = "sennit";

// The description of a call that all kinds of call share.
struct Call {
  c10d::OpType type;
  const char* event;
  Tensors inputs{};
  Tensors outputs{};
  bool compound = false;          // takes several of the core's calls, or computes between them
  c10::IntArrayRef input_rows{};  // of an uneven all_to_all
  c10::IntArrayRef output_rows{};
  int peer = kAnySource;  // of a send or a receive
};

class Backend final : public c10d::Backend {
 public:
  // Unlike the base class, these options can be deep-copied from Python, as split_group does.
  struct Options : c10d::Backend::Options {
    using c10d::Backend::Options::Options;
#if SENNIT_TORCH_FROM_2_14
    c10::intrusive_ptr<c10d::Backend::Options> clone() const override {
      return c10::make_intrusive<Options>(*this);
    }
#endif
    bool is_high_priority_stream = false;
  };
  using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
  using OptionsPtr = c10::intrusive_ptr<c10d::Backend::Options>;

  static c10::intrusive_ptr<Backend> join(const StorePtr& store, int rank, int size,
                                          Identity identity, bool is_lazy);
  Backend(std::unique_ptr<GroupHandle> group, int rank, int size, Identity identity);
  ~Backend() override;

  [[nodiscard]] const Identity& identity() const {
    return changes_ == 0 ? first_identity_ : reconfigured_identity_;
  }
  // Raises `error`, a refusal of a call's arguments, and lets the other ranks learn of it.
  [[noreturn]] void refuse(const Error& error) const;

  // backend.cpp
  const std::string getBackendName() const override { return kBackendName; }
  OptionsPtr getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override;
  std::uint64_t getSequenceNumberForGroup() override { return issued_; }
  void startCoalescing() override;
  WorkPtr endCoalescing() override;
  void enableCollectivesTiming() override { timed_ = true; }
  void registerOnCompletionHook(CompletionHook&& hook) override;
  void waitForPendingWorks() override;
  c10d::ErrorType getError() override;
  void shutdown() override;
  void abort() override;

  // regrouping.cpp
  // Makes a backend that has no members until reconfigure() gives it some.
  static c10::intrusive_ptr<Backend> without_members(int rank, int size, Identity identity);
  c10::intrusive_ptr<Backend> subgroup(const std::vector<int>& ranks, Identity identity);
  bool supportsSplitting() const override { return true; }
  BackendPtr split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                   const OptionsPtr& options) override;
  bool supportsShrinking() const override { return true; }
  BackendPtr shrink(const std::vector<std::int64_t>& excluded, int flags,
                    const OptionsPtr& options) override;
  BackendPtr merge(const c10::intrusive_ptr<c10d::Store>& store, const OptionsPtr& options,
                   const int& rank, const int& size) override;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  WorkPtr reconfigure(const c10d::ReconfigureOptions& options) override;
#endif
  // How often reconfigure() has left a group.
  [[nodiscard]] std::uint64_t changes() const { return changes_; }
  // The number that the core gave to the last change of members, or zero, or kChanging.
  [[nodiscard]] std::uint64_t last_change() const { return last_change_; }
  // As in detail::processes_of(), or empty while it has no members.
  [[nodiscard]] std::vector<std::uint64_t> processes() const;
  // The ranks that this group's members had in the one that was shrunk to make it. Else empty.
  [[nodiscard]] const std::vector<int>& ranks_before_shrinking() const { return ranks_before_; }

  // collectives.cpp
  WorkPtr allreduce(TensorVector& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_sparse(TensorVector& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_coalesced(TensorVector& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override;
  WorkPtr reduce(TensorVector& tensors, const c10d::ReduceOptions& options) override;
  WorkPtr broadcast(TensorVector& tensors, const c10d::BroadcastOptions& options) override;
  WorkPtr allgather(TensorVectors& outputs, TensorVector& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_coalesced(TensorVectors& outputs, TensorVector& inputs,
                              const c10d::AllgatherOptions& options) override;
  WorkPtr all_gather_single(Tensor& output, Tensor& input,
                            const c10d::AllgatherOptions& options) SENNIT_OVERRIDE_FROM_2_14;
  WorkPtr all_gather_single_coalesced(TensorVector& outputs, TensorVector& inputs,
                                      const c10d::AllgatherOptions& options)
      SENNIT_OVERRIDE_FROM_2_14;
  WorkPtr gather(TensorVectors& outputs, TensorVector& inputs,
                 const c10d::GatherOptions& options) override;
#if SENNIT_TORCH_FROM_2_14
  WorkPtr gather_single(Tensor& output, Tensor& input, const c10d::GatherOptions& options) override;
#endif
  WorkPtr scatter(TensorVector& outputs, TensorVectors& inputs,
                  const c10d::ScatterOptions& options) override;
  WorkPtr reduce_scatter(TensorVector& outputs, TensorVectors& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_single(Tensor& output, Tensor& input,
                                const c10d::ReduceScatterOptions& options)
      SENNIT_OVERRIDE_FROM_2_14;
  WorkPtr reduce_scatter_single_coalesced(TensorVector& outputs, TensorVector& inputs,
                                          const c10d::ReduceScatterOptions& options)
      SENNIT_OVERRIDE_FROM_2_14;
  WorkPtr alltoall(TensorVector& outputs, TensorVector& inputs,
                   const c10d::AllToAllOptions& options) override;
  WorkPtr all_to_all_single(Tensor& output, Tensor& input, std::vector<std::int64_t>& output_rows,
                            std::vector<std::int64_t>& input_rows,
                            const c10d::AllToAllOptions& options) SENNIT_OVERRIDE_FROM_2_14;
  WorkPtr barrier(const c10d::BarrierOptions& options) override;

#if !SENNIT_TORCH_FROM_2_14
  // The methods that torch 2.14 has deprecated, which earlier versions still call.
  void setSequenceNumberForGroup() override {}
  WorkPtr _allgather_base(Tensor& output, Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    return all_gather_single(output, input, options);
  }
  WorkPtr allgather_into_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                          const c10d::AllgatherOptions& options) override {
    return all_gather_single_coalesced(outputs, inputs, options);
  }
  WorkPtr _reduce_scatter_base(Tensor& output, Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_single(output, input, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }
  WorkPtr alltoall_base(Tensor& output, Tensor& input, std::vector<std::int64_t>& output_rows,
                        std::vector<std::int64_t>& input_rows,
                        const c10d::AllToAllOptions& options) override {
    return all_to_all_single(output, input, output_rows, input_rows, options);
  }
#endif

  // send_recv.cpp
  WorkPtr send(TensorVector& tensors, int destination, int tag) override;
  WorkPtr recv(TensorVector& tensors, int source, int tag) override;
  WorkPtr recvAnysource(TensorVector& tensors, int tag) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  // stream_calls.cpp
  void eagerConnectSingleDevice(at::Device device) override;
  bool supportsCoalescing() const override;
  // Returns how a call on `device` would run now. It also notes a capture, for take_capturing().
  detail::CudaWay way_of(const char* call, c10::Device device, bool is_message);
  [[nodiscard]] bool is_capturing(const char* call, c10::Device device) const;
  // Returns the backends whose calls have been captured since this was last called.
  static std::vector<c10::intrusive_ptr<Backend>> take_capturing();
  // Raises unless a graph can replay the calls that it captured when changes() was `changes`.
  void check_replay(std::uint64_t changes) const;
  // Raises the failure of calls that had returned, unless a caller has been given it.
  void raise_if_unseen() const;

 private:
  struct PostedMessage {
    c10::intrusive_ptr<StreamWork> work;
    int peer;
    int tag;
  };

  static constexpr std::uint64_t kChanging = UINT64_MAX;

  // Returns the group for a call, unless the members have changed since its checks began.
  std::shared_ptr<Group> group_for(const Checks& check) const;
  [[gnu::noinline]] void refuse_if_outdated(std::uint64_t change_seen) const;
  // Makes a collective whose arguments have been checked. Defined in launch.hpp.
  template <class TorchOptions, class Issue>
  WorkPtr launch(const Checks& check, const Call& call, const TorchOptions& options, Issue issue);
  template <class Issue>
  WorkPtr enqueue(Group& group, const Call& call, bool is_async, std::chrono::milliseconds timeout,
                  detail::CudaWay way, const Issue& issue);
  [[nodiscard]] bool is_observed() const;
  void await_gpu_before(const c10d::BarrierOptions& barrier);
  WorkPtr enqueue_message(const Call& call, int tag, detail::CudaWay way);
  void enqueue_messages(std::span<const PostedMessage> posted, bool is_batch, detail::CudaWay way);

  // These two serve the forms of all_gather and reduce_scatter whose parts lie in one tensor. They
  // take one pair of input and output, or several for a coalesced call.
  WorkPtr all_gather_flat(c10d::OpType type, Tensors outputs, Tensors inputs,
                          const c10d::AllgatherOptions& options);
  WorkPtr reduce_scatter_flat(c10d::OpType type, Tensors outputs, Tensors inputs,
                              const c10d::ReduceScatterOptions& options);
  WorkPtr receive(c10d::OpType type, const char* event, TensorVector& tensors, int source, int tag);

  // Returns the GPU of the latest CUDA call, or else the one bound to the group, or else nullopt.
  [[nodiscard]] std::optional<c10::Device> own_gpu() const;
  CallInfo info_of(const Call& call);
  c10::intrusive_ptr<CallWork> make_work(const Call& call);
  std::shared_ptr<FlightEntry> record(const Call& call);
  // Returns `work`, having added it to the batch if one is open.
  WorkPtr hand_out(CallWorkPtr work);
  static c10::intrusive_ptr<Backend> of(Group group, Identity identity);
  detail::Endpoint& endpoint() const;

  const std::unique_ptr<GroupHandle> group_;
  const Identity first_identity_;
  const Identity reconfigured_identity_;  // in which the members are numbered from zero
  std::atomic<std::uint64_t> changes_ = 0;
  // reconfigure() stores to it before and after it writes the rank and the size, and a call loads
  // it before and after it reads them.
  std::atomic<std::uint64_t> last_change_ = 0;
  std::vector<int> ranks_before_;
  mutable std::once_flag endpoint_made_;
  mutable std::optional<detail::Endpoint> endpoint_;
  std::mutex reconfiguring_;
  std::atomic<std::chrono::milliseconds> timeout_;
  // The number of collectives, counted as torch does: when issued, and a compound one only once.
  std::atomic<std::uint64_t> issued_ = 0;
  std::atomic<std::uint64_t> recorded_messages_ = 0;
  std::atomic<std::int64_t> monitored_barriers_ = 0;
  std::atomic<bool> timed_ = false;
  std::atomic<bool> is_shut_down_ = false;
  std::atomic<int> gpu_ = kHost;  // the device of the latest call on CUDA tensors

  std::atomic<bool> batching_ = false;
  std::mutex batch_mutex_;
  std::vector<CallWorkPtr> batch_;
  std::vector<PostedMessage> messages_;  // that are enqueued together when the batch ends
  std::uint64_t errors_before_batch_ = 0;
};

}  // namespace sennit::adapter
