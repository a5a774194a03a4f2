#include "backward.hpp"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <string_view>
#include <typeinfo>
#include <utility>

namespace sennit::adapter {

bool is_in_ddp_hook() {
  // DDP alone uses this class of hook. Its header would bring in all of compiled autograd.
  const auto is_ddps = [](const auto& hook) {
    const auto& object = *hook;
    return std::string_view(typeid(object).name()).find("LambdaPostHook") != std::string_view::npos;
  };
  const auto node = torch::autograd::get_current_node();
  return node && torch::autograd::get_current_graph_task_id() != -1 &&
         std::ranges::any_of(node->post_hooks(), is_ddps);
}

// DDP queues its own wait only after it has started the last bucket.
void before_ddp_waits(std::function<void()> wait) {
  torch::autograd::Engine::get_default_engine().queue_callback([wait = std::move(wait)] {
    // A backward pass that runs within a node, as a checkpoint's does, is not the one that DDP
    // ends.
    if (!torch::autograd::get_current_node()) wait();
  });
}

}  // namespace sennit::adapter
