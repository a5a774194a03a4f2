// The whole public API.
#pragma once

#include "sennit/buffer.hpp"  // IWYU pragma: export
#include "sennit/dtype.hpp"   // IWYU pragma: export
#include "sennit/error.hpp"   // IWYU pragma: export
#include "sennit/group.hpp"   // IWYU pragma: export
#include "sennit/store.hpp"   // IWYU pragma: export
#include "sennit/work.hpp"    // IWYU pragma: export
