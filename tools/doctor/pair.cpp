#include "pair.hpp"

#include <algorithm>
#include <array>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace sennit::doctor {
namespace {

using Seconds = std::chrono::duration<double>;

// Differs with the position and with the transfer, so that stale or misplaced data shows.
std::uint32_t word_at(std::size_t index, std::uint32_t transfer) {
  return (static_cast<std::uint32_t>(index) + (transfer << 24) + 1) * 0x9e3779b1U;
}

// Returns, on the sender, how long the data took to arrive.
Seconds transfer(Group& pair, std::span<std::uint32_t> words, int sender, std::uint32_t number) {
  std::array<std::uint32_t, 1> wrong{};
  Seconds taken{};
  if (pair.rank() == sender) {
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = word_at(i, number);
    const Instant start = Clock::now();
    pair.send(words, 1 - sender);
    pair.barrier();
    taken = Clock::now() - start;
  } else {
    pair.recv(words, sender);
    pair.barrier();
    for (std::size_t i = 0; i < words.size(); ++i)
      wrong[0] += words[i] != word_at(i, number) ? 1 : 0;
  }
  pair.all_reduce(std::span(wrong), Op::max);
  if (wrong[0] == 0) return taken;
  throw Error(Cause::system,
              concat(wrong[0], " of ", words.size(), " words arrived changed. Suspect ",
                     "memory, or a network card's offloads (see `ethtool -k`)."));
}

Seconds median_round_trip(Group& pair, std::span<std::uint32_t> word) {
  const int other = 1 - pair.rank();
  std::array<Seconds, 101> trips{};
  for (Seconds& trip : trips) {
    const Instant start = Clock::now();
    if (other == 1) pair.send(word, other);
    pair.recv(word, other);
    if (other == 0) pair.send(word, other);
    trip = Clock::now() - start;
  }
  std::ranges::sort(trips);
  return trips[trips.size() / 2];
}

}  // namespace

void measure(Group& pair, std::span<std::uint32_t> memory, Measurement& result) {
  std::uint32_t number = 0;
  const auto both_ways = [&](std::size_t bytes) {
    const std::span words = memory.first(bytes / sizeof memory[0]);
    const Seconds one_way = transfer(pair, words, 0, ++number);
    const Seconds taken = one_way + transfer(pair, words, 1, ++number);
    result.checked_bytes = bytes;
    return static_cast<double>(bytes) / taken.count();
  };
  for (std::size_t bytes = 4; bytes < kLargestBytes; bytes *= 4) both_ways(bytes);
  // The better of two, since the first also opens TCP's window and faults pages in.
  for (int run = 0; run < 2; ++run) {
    result.bandwidth = std::max(result.bandwidth, both_ways(kLargestBytes));
  }
  result.microseconds = median_round_trip(pair, memory.first(1)).count() * 1e6 / 2;
}

}  // namespace sennit::doctor
