// The interfaces through which a CUDA call uses its group. Their functions may block, and are
// called without any lock.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "connect/roster.hpp"
#include "sennit/buffer.hpp"
#include "state/signature.hpp"

namespace sennit::cuda {

// Thrown through this folder when the call has failed or been interrupted. Cancelled is not an
// Error, so that code which falls back to another path after an Error does not catch it.
struct Cancelled : std::exception {};

// Runs `step`, which involves no other rank. Returns the message of the Error that it throws, or an
// empty string.
std::string error_message_of(const std::function<void()>& step);

// Polls until `is_done` returns true or about `limit` has passed. Returns false on a timeout.
bool poll_until(const std::function<bool()>& is_done, Duration limit = kForever);

class CallContext {
 public:
  CallContext(const Roster& roster, const Settings& settings)
      : roster(roster), settings(settings) {}

  // Throws Cancelled if the call must end. Cheap, and called in every wait.
  virtual void check() = 0;

  // Like poll_until(), but throws Cancelled if the call must end.
  bool wait_until(const std::function<bool()>& is_done, Duration limit = kForever);
  // Returns true if `rank` is in this process's shared-memory domain.
  [[nodiscard]] bool is_neighbour(int rank) const;

  const Roster& roster;
  const Settings& settings;

 protected:
  ~CallContext() = default;
};

// Runs the host-side steps of a CUDA collective. All ranks must take the same steps, whose frames
// carry the call's signature.
class HostCollectives {
 public:
  explicit HostCollectives(CallContext& host) : host(host) {}

  // Runs one collective on host memory. The arguments mean what they do in Group's functions.
  virtual void run(Kind kind, const ConstParts& input, const Parts& output, int root,
                   Reduction reduction) = 0;
  // Fails a call in which `sender` sends this rank `sent` bytes instead of `expected`.
  [[noreturn]] virtual void mismatch(int sender, std::size_t sent, std::size_t expected) = 0;
  [[nodiscard]] virtual Duration time_limit() const = 0;

  void barrier() { run(Kind::barrier, {}, {}, 0, {}); }
  // Returns the largest of all ranks' `own`.
  std::uint8_t largest(std::uint8_t own);
  // Returns every rank's `own`, in rank order.
  std::vector<std::string> gather_bytes(const std::string& own);
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> all;
    for (const std::string& bytes : gather_bytes(encode(own))) {
      all.push_back(decode<T>(bytes).value_or(T{}));
    }
    return all;
  }
  // Returns, on every rank, the message of the lowest rank whose `trouble` is not empty, as "rank
  // 3: ...". Returns an empty string if there is no such rank.
  std::string first_error(const std::string& trouble);
  // Polls `is_done` on each rank until it is true on all, or until on some rank it throws an Error
  // or `limit` passes. Returns the error as first_error() does. The ranks exchange their status
  // throughout, so the watch notices a death; but the watch takes that traffic for progress, so
  // this function itself warns of a long wait for `what`.
  std::string poll_on_all_ranks(std::string_view what, const std::function<bool()>& is_done,
                                Duration limit);

  CallContext& host;

 protected:
  ~HostCollectives() = default;
};

}  // namespace sennit::cuda
