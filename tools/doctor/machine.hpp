// Tries what a rank needs of its machine and its settings, by the core's own means.
#pragma once

#include <string>

namespace sennit::doctor {

// A list of {topic, level, text}. The core's warnings go to standard error meanwhile.
std::string examine_machine();
// The same for the GPUs and the links between them, which can take seconds.
std::string examine_gpus();

}  // namespace sennit::doctor
