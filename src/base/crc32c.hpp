// The CRC-32C checksum, as iSCSI and ext4 use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sennit {

// Returns the checksum of `bytes`. If they continue earlier bytes, `earlier` is the checksum of
// those.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t earlier = 0);

// Copies `bytes`, and returns the checksum of the copy. That takes about as long as the copy alone.
std::uint32_t copy_with_crc32c(std::byte* to, std::span<const std::byte> bytes);

// One way to compute the checksum. It also copies the bytes, unless `to` is null.
using Crc32cMethod = std::uint32_t (*)(std::byte* to, std::span<const std::byte> bytes,
                                       std::uint32_t earlier);
// Returns the methods that this processor can run, slowest first. The functions above use the last.
std::span<const Crc32cMethod> crc32c_methods();

}  // namespace sennit
