// What a listener reads from whoever has connected to it.
#include "connect/handshake.hpp"

#include "fuzz/fuzz.hpp"

namespace sennit::fuzz {
namespace {

constexpr ProcessId kListener = 1;
constexpr Token kToken{3, 4};
// In the place of a proof, this stands for the right one.
constexpr std::string_view kRightProof = "a proof.";

}  // namespace

std::string sample_handshake(bool proves) {
  return concat('\xff', Hello{.from = 2, .to = kListener, .nonce = 5}.bytes(),
                proves ? kRightProof : "no proof", test_pattern(), Terms{6, {7}}.bytes());
}

void take_handshake(std::string_view bytes) {
  const ProcessInfo self{.id = kListener, .token = kToken, .addresses = {}, .host = {}};
  const Descriptor none;
  auto ends = socket_pair();
  Handshake handshake({self, none, none, "", nullptr, [](ProcessId, Purpose) { return Terms{}; }},
                      std::move(ends[0]), false);
  handshake.path = {Ip::any(true), Ip::any(true)};
  auto state = Handshake::State::under_way;
  const auto feed = [&](std::string_view piece) {
    send(ends[1].get(), piece.data(), piece.size(), MSG_NOSIGNAL);
    if (state == Handshake::State::under_way) state = handshake.advance();
  };
  std::string rest(bytes.substr(std::min(bytes.size(), 1 + sizeof(Hello))));
  in_pieces(bytes.substr(0, 1 + sizeof(Hello)), feed);
  std::string reply(sizeof(Hello), '\0');
  const bool proves =
      recv(ends[1].get(), reply.data(), reply.size(), 0) > 0 && rest.starts_with(kRightProof);
  if (proves) {
    rest.replace(
        0, kProofSize,
        proof_of(kToken, "", Hello::from_bytes(bytes.substr(1)), Hello::from_bytes(reply)));
  }
  in_pieces(concat(bytes.substr(0, 1), rest), feed);
  if (state == Handshake::State::under_way || state == Handshake::State::failed) return;
  check(proves &&
        rest.substr(kProofSize).starts_with(concat(test_pattern(), handshake.terms.bytes())));
}

void take_terms(std::string_view bytes) {
  if (const std::optional<Terms> terms = Terms::from_bytes(bytes)) check(terms->bytes() == bytes);
}

}  // namespace sennit::fuzz
