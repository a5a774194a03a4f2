#include "connect/handshake.hpp"

#include <fcntl.h>

#include <array>

#include "base/hash.hpp"
#include "base/limits.hpp"
#include "connect/dial.hpp"
#include "net/socket.hpp"

namespace sennit {
namespace {

// TLS's fatal alert "unknown_psk_identity". An end with a secret, and one without, answer each
// other's first bytes with it.
constexpr std::array<char, 7> kNoSuchKey{kTlsAlert, 3, 3, 0, 2, 2, 115};

constexpr const char* kNotSennit = "what answered is not Sennit, or its data was damaged";

// The kernel drops passed descriptors that do not fit the limit, so it must be raised beforehand.
void make_room_for_descriptors(const Descriptor& any) {
  std::array<Descriptor, kMostPassedDescriptors> room;
  for (Descriptor& slot : room) {
    slot = Descriptor::try_open([&any] { return fcntl(any.get(), F_DUPFD_CLOEXEC, 0); });
  }
}

[[noreturn]] void fail_handshake(const std::string& reason) {
  throw Error(Cause::unreachable, reason);
}

}  // namespace

Handshake::Handshake(Self self, Descriptor socket, bool is_local)
    : stream(std::move(socket)),
      is_local(is_local),
      dialled(false),
      self_(std::move(self)),
      token_(self_.process.token),
      awaited_(is_local ? Awaited::hello : Awaited::first_byte) {}

Handshake::Handshake(Self self, Descriptor socket, bool is_local, const ProcessInfo& peer,
                     Purpose purpose)
    : stream(std::move(socket)),
      is_local(is_local),
      dialled(true),
      peer(peer.id),
      purpose(purpose),
      self_(std::move(self)),
      token_(peer.token),
      own_{.purpose = purpose, .from = self_.process.id, .to = peer.id, .nonce = random_word()},
      awaited_(Awaited::hello),
      output_(own_.bytes()) {
  if (!is_local && self_.tls != nullptr) stream.start_tls(*self_.tls, TlsRole::client);
}

Handshake::State Handshake::advance() try {
  if (is_local && !is_identified() && !is_same_user(stream.socket())) {
    fail_handshake("another user's process answered");
  }
  // A socket that is reset forgets its addresses, so they are noted early.
  if (!is_local && path.remote == Ip{}) path = network::Path::of(stream.socket());
  if (awaited_ == Awaited::first_byte && !take_first_byte()) return State::under_way;
  const std::array sizes{sizeof(Hello), kProofSize, test_pattern().size(), Terms::kSize};
  while (true) {
    write();
    const std::optional<std::string> message = read(sizes[static_cast<std::size_t>(awaited_) - 1]);
    if (!message) break;
    if (awaited_ == Awaited::hello) {
      take_hello(Hello::from_bytes(*message));
    } else if (awaited_ == Awaited::proof) {
      take_proof(*message);
    } else if (awaited_ == Awaited::pattern) {
      take_pattern(*message);
    } else {
      // The other end sends its Terms only once it has read all that this end had to send.
      const std::optional<Terms> intact = Terms::from_bytes(*message);
      if (!intact || !output_.empty()) fail_handshake(kNotSennit);
      terms = *intact;
      return decides() ? State::awaiting_decision : State::kept;
    }
  }
  write();  // reading may have ended the handshake of TLS
  return State::under_way;
} catch (const std::exception& error) {
  return fail(error);
}

Handshake::State Handshake::fail(const std::exception& error) {
  was_own_fault = is_local_error(error);
  problem = message_of(error);
  return State::failed;
}

// The other end has read all that was sent, so the socket has room for this.
Handshake::State Handshake::keep(const Terms& own) {
  const std::string bytes = own.bytes();
  terms.session = own.session;
  if (stream.write(std::array{iovec_of(bytes)}) == std::ssize(bytes)) return State::kept;
  problem = errno_text(errno);
  return State::failed;
}

void Handshake::fail_on_errno(int error) {
  // ETOOMANYREFS means that too many descriptors are on their way through Unix sockets.
  if (is_shortage(error) || error == ETOOMANYREFS) throw_system_error("use a new socket", error);
  if (error == EKEYREJECTED) fail_on_secret();
  was_refused = error == ECONNREFUSED;
  fail_handshake(error == EPROTO || error == EBADMSG ? kNotSennit : errno_text(error));
}

void Handshake::fail_on_secret() {
  secret_differs = true;
  fail_handshake("its SENNIT_SECRET differs");
}

void Handshake::fail_on_version() {
  write();
  peer = theirs_.from;
  other_version = theirs_.version;
  fail_handshake(concat("it speaks version ", theirs_.version, " of the protocol"));
}

void Handshake::write() {
  if (output_.empty() && !stream.has_unsent()) return;
  const ssize_t sent =
      descriptors_due_ && own_ring
          ? send_with_descriptors(
                stream.socket(), output_,
                std::array{own_ring->segment.get(), self_.arena.get(), self_.doorbell.get()})
          : stream.write(std::array{iovec_of(output_)});
  if (sent < 0 && errno != EAGAIN) fail_on_errno(errno);
  if (sent <= 0) return;
  descriptors_due_ = false;
  output_.erase(0, static_cast<std::size_t>(sent));
}

// Returns the next `size` bytes, once all have arrived. Later ones stay in the stream.
std::optional<std::string> Handshake::read(std::size_t size) {
  while (input_.size() < size) {
    std::string bytes(size - input_.size(), '\0');
    ssize_t count = 0;
    if (shares_memory() && !is_verified()) {
      const Descriptor::OpenGuard guard;
      if (descriptors_.empty()) make_room_for_descriptors(stream.socket());
      count = receive_with_descriptors(stream.socket(), bytes, descriptors_);
    } else {
      count = stream.read(std::array{iovec_of(bytes)});
    }
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    if (count < 0) fail_on_errno(errno);
    if (count == 0) fail_handshake(kClosedEarly);
    input_.append(bytes, 0, static_cast<std::size_t>(count));
    if (awaited_ != Awaited::hello || Hello::may_start_with(input_)) continue;
    if (input_.front() == kTlsAlert) fail_on_secret();
    fail_handshake(kNotSennit);
  }
  return std::exchange(input_, {});
}

// Looks at whether the dialler speaks TLS. Returns false if it has said nothing yet.
bool Handshake::take_first_byte() {
  char first = 0;
  const ssize_t count = recv(stream.socket().get(), &first, 1, MSG_PEEK);
  if (count < 0 && errno == EAGAIN) return false;
  const bool has_secret = self_.tls != nullptr;
  if (first == (has_secret ? Hello::kMagic.front() : kTlsHandshake)) {
    stream.write(std::array{iovec_of(std::as_bytes(std::span(kNoSuchKey)))});
    fail_on_secret();
  }
  if (has_secret) stream.start_tls(*self_.tls, TlsRole::server);
  awaited_ = Awaited::hello;
  return true;
}

void Handshake::take_hello(const Hello& hello) {
  const bool is_expected =
      hello.to == self_.process.id &&
      (dialled ? hello.from == peer : hello.from != 0 && hello.from != self_.process.id);
  if (!is_expected) fail_handshake("another process answered");
  theirs_ = hello;
  awaited_ = Awaited::proof;
  if (dialled) return;
  purpose = hello.purpose;
  own_ = {.purpose = purpose, .from = hello.to, .to = hello.from, .nonce = random_word()};
  if (hello.version >= kFirstVersionWithProofs) {
    output_ = own_.bytes() + proof_of(token_, self_.secret, own_, theirs_);
    return;
  }
  // An older release shows one half of the token, and reports the mismatch if it gets the other.
  if (hello.nonce != token_[0]) fail_handshake("another process answered");
  own_.nonce = token_[1];
  output_ = own_.bytes();
  fail_on_version();
}

// Each proof is good for one connection, so comparing in varying time gives nothing away.
void Handshake::take_proof(std::string_view proof) {
  if (proof != proof_of(token_, self_.secret, theirs_, own_)) {
    // A Unix socket has no TLS to find that out first, and alters nothing.
    if (is_local) fail_on_secret();
    fail_handshake("another process answered, or its data was damaged");
  }
  if (dialled) output_ += proof_of(token_, self_.secret, own_, theirs_);
  if (theirs_.version != kProtocolVersion) fail_on_version();
  if (!has_connected()) path = network::Path::of(stream.socket());
  if (purpose > Purpose::probe || !has_connected() || theirs_.nonce == 0)
    fail_handshake(kNotSennit);
  peer = theirs_.from;
  awaited_ = Awaited::pattern;
  if (purpose == Purpose::probe) {
    write();
    fail_handshake("it answers");
  }
  if (dialled) queue_pattern();
}

void Handshake::queue_pattern() {
  output_ += test_pattern();
  if (!shares_memory()) return;
  own_ring.emplace(self_.process.id);
  descriptors_due_ = true;
}

void Handshake::take_pattern(std::string_view pattern) {
  if (pattern != test_pattern()) fail_handshake(kNotSennit);
  if (shares_memory()) peer_memory.emplace(std::move(descriptors_), peer);
  if (!dialled) queue_pattern();
  if (!decides()) output_ += self_.terms(peer, purpose).bytes();
  awaited_ = Awaited::terms;
}

}  // namespace sennit
