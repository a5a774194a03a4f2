#include "backward.hpp"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <typeinfo>
#include <utility>

#include "ddp_timer.hpp"

namespace sennit::adapter {

bool is_in_ddp_hook() {
  // Only DDP uses LambdaPostHook. It is matched by name, since its header would bring in all of
  // compiled autograd.
  const auto is_ddps = [](const auto& hook) {
    const auto& object = *hook;
    return std::string_view(typeid(object).name()).find("LambdaPostHook") != std::string_view::npos;
  };
  const auto node = torch::autograd::get_current_node();
  return node && torch::autograd::get_current_graph_task_id() != -1 &&
         std::ranges::any_of(node->post_hooks(), is_ddps);
}

// This callback runs first, since DDP queues its own wait only after starting the last bucket.
void before_ddp_waits(c10::Device device, std::function<void()> wait) {
  // The callback holds the note, since the engine keeps its callbacks until the pass has ended.
  auto& engine = torch::autograd::Engine::get_default_engine();
  engine.queue_callback(
      [device, wait = std::move(wait), note = std::shared_ptr<const Moment>()]() mutable {
        // Skips a backward pass that runs within a node, as a checkpoint's does: DDP does not wait
        // at the end of such a pass.
        if (torch::autograd::get_current_node()) return;
        note = note_end_of_compute(device);
        wait();
      });
}

}  // namespace sennit::adapter
