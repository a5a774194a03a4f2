// What a network can do to one connection, done to its socket. None of it takes any rights.
#pragma once

#include <linux/filter.h>
#include <sys/socket.h>

#include <tuple>

namespace sennit::test {

// Both ends get a reset, and what the socket holds is lost.
inline void reset_socket(int socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  std::ignore = connect(socket, &nowhere, sizeof nowhere);
}

// Both ends see an orderly close, as when a proxy ends.
inline void close_socket(int socket) { shutdown(socket, SHUT_RDWR); }

// The socket gets no more packets, not even a reset.
inline void black_hole_socket(int socket) {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &drop};
  setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

}  // namespace sennit::test
