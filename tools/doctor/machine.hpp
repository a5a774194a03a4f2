// Tries what a rank needs of its machine and its settings, by the core's own means.
#pragma once

#include <string>

namespace sennit::doctor {

// A list of {topic, level, text}. The core's warnings go to standard error meanwhile.
std::string examine_machine();

}  // namespace sennit::doctor
