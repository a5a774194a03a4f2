#include "chaos/mishaps.hpp"

#include <dlfcn.h>

#include <mutex>
#include <optional>
#include <span>

#include "net/socket.hpp"
#include "support/socket_faults.hpp"

namespace sennit::test {
namespace {

std::mutex mishap_mutex;
std::optional<Mishap> armed;
MishapCounts* happened = nullptr;

ssize_t really_send(int socket, const msghdr& message, int flags) {
  static const auto real = reinterpret_cast<decltype(&sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"));
  return real(socket, &message, flags);
}

ssize_t send_with_mishaps(int socket, const msghdr& message, int flags) {
  std::unique_lock lock(mishap_mutex);
  if (!armed || socket_option<int>(socket, SOL_SOCKET, SO_DOMAIN).value_or(AF_UNIX) == AF_UNIX) {
    lock.unlock();
    return really_send(socket, message, flags);
  }
  std::string bytes;
  for (const iovec& part : std::span(message.msg_iov, message.msg_iovlen)) {
    bytes.append(static_cast<const char*>(part.iov_base), part.iov_len);
  }
  const std::size_t place = armed->after_bytes;
  if (place < bytes.size()) {
    armed->kind == Mishap::Kind::altered_byte ? void(bytes[place] ^= 4) : bytes.resize(place + 1);
  }
  iovec whole{bytes.data(), bytes.size()};
  msghdr changed{};
  changed.msg_iov = &whole;
  changed.msg_iovlen = 1;
  const ssize_t sent = really_send(socket, changed, flags);
  if (std::cmp_less_equal(sent, place)) {
    armed->after_bytes -= std::max<ssize_t>(sent, 0);
    return sent;
  }
  if (armed->kind == Mishap::Kind::reset) reset_socket(socket);
  if (armed->kind == Mishap::Kind::black_hole) black_hole_socket(socket);
  ++happened->at(static_cast<std::size_t>(armed->kind));
  armed.reset();
  return sent;
}

}  // namespace

void arm(const Mishap& mishap, MishapCounts& counts) {
  const std::scoped_lock lock(mishap_mutex);
  const bool owes_black_hole = armed && armed->kind == Mishap::Kind::black_hole;
  Mishap& next = armed.emplace(mishap);
  if (owes_black_hole) next.kind = Mishap::Kind::black_hole;
  happened = &counts;
}

}  // namespace sennit::test

// These take the place of the C library's in this program.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  return sennit::test::send_with_mishaps(socket, *message, flags);
}

extern "C" ssize_t send(int socket, const void* data, std::size_t size, int flags) {
  iovec part{const_cast<void*>(data), size};  // NOLINT(*-const-cast): it is only read
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  return sendmsg(socket, &message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
