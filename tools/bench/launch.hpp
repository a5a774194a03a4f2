// Runs a function as every rank of a group, each in a process of its own.
#pragma once

#include <functional>

#include "sennit/group.hpp"

namespace sennit::bench {

// Ranks are pinned to cores if there are enough, and never outlive this process. As soon as one
// throws or dies, this ends the others and throws what happened.
void launch(int ranks, const std::function<void(Group&)>& body);

}  // namespace sennit::bench
