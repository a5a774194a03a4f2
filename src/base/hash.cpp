#include "base/hash.hpp"

#include <sys/random.h>

#include "base/error.hpp"

namespace sennit {

std::uint64_t random_word() {
  std::uint64_t word = 0;
  while (word == 0) {
    if (getrandom(&word, sizeof word, 0) < 0 && errno != EINTR) {
      throw_system_error("get random bytes");
    }
  }
  return word;
}

}  // namespace sennit
