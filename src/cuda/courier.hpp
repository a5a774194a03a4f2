// Carries the data of a group's CUDA sends, once a send and its receive have found each other.
#pragma once

#include <map>
#include <memory>

#include "cuda/mapping.hpp"
#include "cuda/session.hpp"

namespace sennit::cuda {

// A short message is staged at once. A long one waits for the receiver's Welcome, and goes from GPU
// to GPU if the two ranks share one, or have a link that carries data. Only those two take part.
// Thread-safe. Its destructor calls the driver.
class Courier {
 public:
  struct Welcome {
    Uuid gpu{};
    Letterbox::Address letterbox;  // none if the data must be staged
  };

  static bool needs_welcome(std::size_t bytes);
  // `welcome` is the first thing that the partner has sent, if the message needs one.
  void send(Session& session, Partner& partner, Region data, const Welcome& welcome);
  void receive(Session& session, Partner& partner, Region data);

 private:
  // Two halves that the sender fills by turns, and the receiver maps.
  struct Outbox {
    explicit Outbox(Gpu& gpu);

    Gpu& gpu;
    std::uint64_t id;
    Mapping mapping;
    Descriptor descriptor;
    bool is_busy = true;
  };

  bool can_reach(Session& session, int rank, const Uuid& gpu);
  Outbox* take_outbox(Gpu& gpu);
  const Mapping& open_outbox(Gpu& gpu, std::uint64_t id, Letterbox& letterbox);
  bool has_failed_with(int rank);
  void note(const Host& host, int rank, const std::string& trouble);

  std::mutex mutex_;
  std::vector<std::unique_ptr<Outbox>> outboxes_;
  std::map<std::pair<std::uint64_t, int>, std::unique_ptr<Mapping>> opened_;  // by id and ordinal
  std::map<int, bool> shares_with_;  // the ranks that sharing has been tried with, and the outcome
};

}  // namespace sennit::cuda
