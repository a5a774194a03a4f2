// The parsers that bytes from another process, or from a file, reach. Each takes any bytes at all.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace sennit::fuzz {

void take_handshake(std::string_view bytes);
void take_terms(std::string_view bytes);
void take_frames(std::string_view bytes);
void take_notice(std::string_view bytes);
void take_rendezvous_message(std::string_view bytes);
void take_survivor_message(std::string_view bytes);
void take_handle(std::string_view bytes);
void take_rdma_note(std::string_view bytes);
void take_control_stream(std::string_view bytes);
void take_records(std::string_view bytes);

// Well-formed input, to start from.
std::string sample_handshake(bool proves);
std::string sample_frames();
std::string sample_records(bool has_failure);

// The first byte says into what pieces the rest is cut, as a network may cut it.
template <class Take>
void in_pieces(std::string_view bytes, Take take) {
  if (bytes.empty()) return;
  const std::size_t length = 1 + static_cast<unsigned char>(bytes.front()) * std::size_t{7};
  for (std::size_t at = 1; at < bytes.size(); at += length) take(bytes.substr(at, length));
}

inline void check(bool holds) {
  if (!holds) std::abort();
}

inline std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {Descriptor::try_open([&] { return ends[0]; }),
          Descriptor::try_open([&] { return ends[1]; })};
}

}  // namespace sennit::fuzz
