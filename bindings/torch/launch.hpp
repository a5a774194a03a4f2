// How a collective runs. Each is written once, for plain tensors, as a function of a Step. That
// one function serves the blocking and the asynchronous form, and tensors of any layout.
#pragma once

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"
#include "checks.hpp"
#include "interpreter.hpp"
#include "sennit/detail.hpp"
#include "streams.hpp"

namespace sennit::adapter {

// The arguments of a collective's function, which returns the Work of the core's call. A compound
// collective always gets a blocking Step, so the Work that it returns is ignored.
struct Step {
  // Returns `options` with the shape of `tensor` added, for errors and warnings to show.
  [[nodiscard]] CallOptions about(const Tensor& tensor) const {
    CallOptions shown = options;
    shown.shape = {tensor.sizes().data(), tensor.sizes().size()};
    shown.has_equal_parts = true;
    return shown;
  }

  Group& group;
  Tensors inputs;
  Tensors outputs;
  CallOptions options;
};

// Runs `issue` to its end on this thread.
template <class Issue>
void run_now(Group& group, Tensors inputs, Tensors outputs, std::chrono::milliseconds timeout,
             const Issue& issue, bool copies_inputs = false) {
  const CallOptions now{.timeout = timeout, .stream = current_stream(device_of(inputs, outputs))};
  if (!copies_inputs && are_plain(inputs) && are_plain(outputs)) {
    issue(Step{group, inputs, outputs, now});
    return;
  }
  const Operands plain = pack(inputs, outputs, copies_inputs);
  issue(Step{group, plain.inputs, plain.outputs, now});
  unpack(plain.outputs, outputs);
}

// Like run_now(), but on a helper thread once the call's turn has come. The call's inputs may be
// the outputs of earlier calls, so even packing them must wait until then.
template <class Issue>
Work run_later(const std::shared_ptr<Group>& group, const std::shared_ptr<Operands>& operands,
               std::chrono::milliseconds timeout, const Issue& issue, bool is_compound,
               bool is_awaited) {
  const c10::Device device = device_of(operands->inputs, operands->outputs);
  const auto body = [=, caller = at::ThreadLocalState(), stream = stream_object(device)] {
    const at::ThreadLocalStateGuard as_caller(caller);
    const Tensors inputs = operands->inputs;
    const Tensors outputs = operands->outputs;
    const bool copies_inputs = is_compound && overwrites_later_input(inputs, outputs);
    run_aside(device, [&] { run_now(*group, inputs, outputs, timeout, issue, copies_inputs); });
    if (stream) hand_over_entries(outputs, *stream);
  };
  return detail::enqueue(*group, body, device.is_cuda() ? device.index() : kHost,
                         current_stream(device), is_awaited);
}

// Converts c10d's timeout to the core's. "Unset" is negative in c10d and zero in the core, so
// c10d's zero, which means no time at all, becomes 1 ms.
inline std::chrono::milliseconds call_timeout(std::chrono::milliseconds timeout) {
  using namespace std::chrono_literals;
  return timeout < 0ms ? 0ms : std::max(timeout, 1ms);
}

// A blocking call goes on the current stream, and an asynchronous one on the group's. A sparse call
// reads sizes on the host between its steps, so it blocks either way.
template <class Issue>
WorkPtr Backend::enqueue(Group& group, const Call& call, bool is_async,
                         std::chrono::milliseconds timeout, detail::CudaWay way,
                         const Issue& issue) {
  const c10::Device device = device_of(call.inputs, call.outputs);
  const bool is_sparse = call.type == c10d::OpType::_ALLREDUCE_SPARSE;
  if (is_sparse && way == detail::CudaWay::captured) {
    Checks("all_reduce", *this).refuse("a sparse tensor cannot be captured in a CUDA graph");
  }
  const auto work =
      is_async || is_observed()
          ? c10::make_intrusive<StreamWork>(info_of(call), call.type, call.inputs, call.outputs)
          : c10::intrusive_ptr<StreamWork>();
  const auto enqueueing = std::make_shared<Enqueueing>(
      way, device,
      is_async && !is_sparse ? detail::stream_for(group, device.index(), nullptr) : nullptr);
  const bool copies_inputs = call.compound && overwrites_later_input(call.inputs, call.outputs);
  std::optional<DeferredHandlers> deferred;  // a handler's call must not come between the steps
  if (call.compound) deferred.emplace();
  Work last;
  enqueueing->run(call.inputs, call.outputs, copies_inputs, static_cast<bool>(work),
                  [&](const Operands& plain, CallOptions options) {
                    options.async &= !is_sparse;
                    options.timeout = timeout;
                    last = issue(Step{group, plain.inputs, plain.outputs, options});
                  });
  if (is_sparse && way == detail::CudaWay::blocking) finish_stream(device);
  if (!work) {
    enqueueing->wait();
    return {};
  }
  work->follow_enqueued(std::move(last), enqueueing);
  if (!is_async && way == detail::CudaWay::blocking) work->wait(kNoTimeout);
  return hand_out(work);
}

template <class TorchOptions, class Issue>
WorkPtr Backend::launch(const Checks& check, const Call& call, const TorchOptions& options,
                        Issue issue) {
  const c10::Device device = device_of(call.inputs, call.outputs);
  for (std::size_t i = 1; call.compound && i < call.inputs.size(); ++i) {
    if (call.inputs[i].device() == device) continue;
    check.refuse("the tensors are on ", device, " and ", call.inputs[i].device());
  }
  const std::shared_ptr<Group> group = group_for(check);
  if (device.is_cuda()) gpu_.store(device.index(), std::memory_order_relaxed);
  issued_.fetch_add(1, std::memory_order_relaxed);
  const std::chrono::milliseconds timeout = call_timeout(options.timeout);
  const detail::CudaWay way = way_of(call.event, device, false);
  return with_python_errors([&]() -> WorkPtr {
    if (way != detail::CudaWay::paused)
      return enqueue(*group, call, options.asyncOp, timeout, way, issue);
    const bool is_direct = !call.compound && are_plain(call.inputs) && are_plain(call.outputs);
    // A signal handler may run on this thread during a wait, and make calls of its own. So a
    // blocking call runs on this thread only if it has its whole place in the group's order before
    // it first waits: it must be a single collective, which needs no packing or can start at once.
    const bool runs_now =
        !options.asyncOp &&
        (is_direct ||
         (!call.compound && !detail::is_busy(*group, device.is_cuda() ? device.index() : kHost)));
    const CallWorkPtr work = !runs_now || is_observed() ? make_work(call) : CallWorkPtr();

    if (runs_now) {
      // The storages or aliases keep the tensors' memory alive, since a signal handler or another
      // thread may give a tensor other memory during the call.
      if (is_direct) {
        const Storages held = storages_of(call.inputs, call.outputs);
        run_now(*group, call.inputs, call.outputs, timeout, issue);
      } else {
        const Operands aliases = aliases_of({call.inputs, call.outputs});
        run_now(*group, aliases.inputs, aliases.outputs, timeout, issue);
        finish_stream(device);
      }
      if (!work) return {};
      work->follow({});
    } else if (is_direct) {
      const CallOptions async{.async = true,
                              .timeout = timeout,
                              .stream = current_stream(device),
                              .keep_alive = work->operands()};
      work->follow(issue(Step{*group, call.inputs, call.outputs, async}));
    } else {
      work->follow(
          run_later(group, work->aliases(), timeout, issue, call.compound, !options.asyncOp));
      if (!options.asyncOp) work->wait(kNoTimeout);
    }
    return hand_out(work);
  });
}

}  // namespace sennit::adapter
