// Sorts numbers that are spread over ranks, so that each rank ends with one range of them.
//
//   mpirun -np 4 ./sample_sort      # or torchrun --no-python, or srun
#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <random>
#include <sennit/sennit.hpp>
#include <span>
#include <vector>

namespace {

using Numbers = std::vector<std::uint64_t>;

constexpr std::size_t kNumbersPerRank = 1'000'000;
constexpr std::size_t kSamplesPerRank = 64;

// How many of `sorted` belong to each rank. Samples from all ranks set the ranges' bounds.
Numbers count_by_rank(sennit::Group& world, const Numbers& sorted) {
  Numbers own(kSamplesPerRank);
  for (std::size_t i = 0; i < own.size(); ++i) own[i] = sorted[i * sorted.size() / own.size()];
  Numbers samples(kSamplesPerRank * world.size());
  world.all_gather(std::span{own}, std::span{samples});
  std::ranges::sort(samples);

  Numbers counts;
  auto first = sorted.begin();
  for (std::size_t bound = kSamplesPerRank; bound < samples.size(); bound += kSamplesPerRank) {
    const auto last = std::lower_bound(first, sorted.end(), samples[bound]);
    counts.push_back(last - first);
    first = last;
  }
  counts.push_back(sorted.end() - first);
  return counts;
}

template <class Buffer>
std::vector<Buffer> cut(Buffer whole, const Numbers& counts) {
  std::vector<Buffer> parts;
  std::size_t first = 0;
  for (const std::uint64_t count : counts) {
    parts.push_back(whole.slice(first, count));
    first += count;
  }
  return parts;
}

Numbers sort_together(sennit::Group& world, Numbers numbers) {
  std::ranges::sort(numbers);
  const Numbers outgoing = count_by_rank(world, numbers);
  Numbers incoming(outgoing.size());
  world.all_to_all(std::span{outgoing}, std::span{incoming});

  Numbers range(std::reduce(incoming.begin(), incoming.end()));
  world.all_to_all(cut<sennit::ConstBuffer>(std::span{numbers}, outgoing),
                   cut<sennit::Buffer>(std::span{range}, incoming));
  std::ranges::sort(range);
  return range;
}

}  // namespace

int main() try {
  sennit::Group world = sennit::Group::from_environment();
  Numbers numbers(kNumbersPerRank);
  std::ranges::generate(numbers, std::mt19937_64(world.rank()));
  const Numbers range = sort_together(world, numbers);

  const std::array ends{range.front(), range.back()};
  Numbers all_ends(ends.size() * world.size());
  world.gather(std::span{ends}, std::span{all_ends}, 0);
  std::array count{range.size()};
  world.reduce(std::span{count}, 0, sennit::Op::sum);
  if (world.rank() == 0) {
    std::cout << world.size() << " ranks hold " << count[0] << " numbers, "
              << (std::ranges::is_sorted(all_ends) ? "in order" : "OUT OF ORDER") << '\n';
  }
} catch (const sennit::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
