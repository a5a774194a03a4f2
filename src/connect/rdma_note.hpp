// What the ends of a link tell each other, over one of its sockets, to make an RDMA connection.
#pragma once

#include <variant>

#include "links/verbs/rdma_connection.hpp"

namespace sennit {

struct RdmaOffer {
  static auto fields(auto& self) { return std::tie(self.endpoint, self.turn, self.is_first); }
  verbs::Endpoint endpoint;
  std::uint32_t turn = 0;  // which of the other end's ports should answer, counting from its best
  bool is_first = false;   // the link has no RDMA connection that works
};

struct RdmaAnswer {
  static auto fields(auto& self) { return std::tie(self.endpoint, self.choices); }
  verbs::Endpoint endpoint;
  std::uint32_t choices = 0;  // how many ports could have answered
};

struct RdmaRefusal {
  static auto fields(auto& self) { return std::tie(self.reason, self.is_fault, self.choices); }
  std::string reason;
  bool is_fault = false;  // as opposed to a choice, or a host that has no adapter
  std::uint32_t choices = 0;
};

struct RdmaNote {
  static auto fields(auto& self) { return std::tie(self.id, self.body); }

  std::uint64_t id = 0;  // of the connection
  std::variant<RdmaOffer, RdmaAnswer, RdmaRefusal> body;
};

}  // namespace sennit
