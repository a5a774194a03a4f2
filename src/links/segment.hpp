// Anonymous shared memory: it has no name, and goes when its last user does, however that ends.
#pragma once

#include <cstddef>
#include <memory>

#include "base/descriptor.hpp"

namespace sennit {

// An empty segment, which can grow but never shrink, so that no mapping of it can fault.
Descriptor create_segment(const char* name);
void grow_segment(const Descriptor& segment, std::size_t size);

// Unmaps when the last copy goes. Forked children do not inherit it.
using Mapping = std::shared_ptr<std::byte>;

// Throws unless the segment holds the whole range.
Mapping map_segment(const Descriptor& segment, std::size_t offset, std::size_t size);
Mapping map_private(std::size_t size);

}  // namespace sennit
