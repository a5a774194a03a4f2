// Counts the copies of a payload, by wrapping the two functions that make them.
#include "rdma/adapters.hpp"

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*, *-identifier-naming)
#define SENNIT_SUMMING_COPY(prefix) \
  prefix##_ZN6sennit16copy_with_crc32cEPSt4byteSt4spanIKS0_Lm18446744073709551615EE

extern "C" {
void* __real_memcpy(void* to, const void* from, std::size_t size);
std::uint32_t SENNIT_SUMMING_COPY(__real_)(std::byte* to, sennit::ConstBytes bytes);

void* __wrap_memcpy(void* to, const void* from, std::size_t size) {
  if (size == sennit::test::Spy::copied_size) ++sennit::test::Spy::copies;
  return __real_memcpy(to, from, size);
}

std::uint32_t SENNIT_SUMMING_COPY(__wrap_)(std::byte* to, sennit::ConstBytes bytes) {
  if (bytes.size() == sennit::test::Spy::copied_size) ++sennit::test::Spy::copies;
  return SENNIT_SUMMING_COPY(__real_)(to, bytes);
}
}
// NOLINTEND(*-reserved-identifier, cert-dcl*, *-identifier-naming)
