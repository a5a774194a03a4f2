#include "store/protocol.hpp"

#include <array>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"

namespace sennit::store {

void check_entry(std::string_view key, std::string_view value) {
  if (key.size() <= kLongestKey && value.size() <= kLongestValue) return;
  refuse("the store takes keys of up to ", kLongestKey, " bytes and values of up to ",
         kLongestValue, ", not ", key.size(), " and ", value.size());
}

void throw_full() {
  throw Error(Cause::system,
              "the store is full. If something other than this job is writing to it, set "
              "SENNIT_STORE_SECRET.");
}

std::uint64_t proof_of(std::string_view secret, Prover prover, std::uint64_t server_nonce,
                       std::uint64_t client_nonce) {
  const std::array words{static_cast<std::uint64_t>(prover), server_nonce, client_nonce};
  return sip_hash(sip_hash(kMagic, 0, secret), sip_hash(kMagic, 1, secret), encode(words));
}

}  // namespace sennit::store
