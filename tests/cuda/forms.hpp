// Every form of every collective, on one arena of host or GPU memory.
#pragma once

#include "cuda/harness.hpp"

namespace sennit::test {

// One part for each rank, with gaps between them.
template <class Part>
std::vector<Part> spread(Buffer arena, int ranks, const std::function<std::size_t(int)>& count_of) {
  std::vector<Part> parts;
  for (std::size_t next = 1; std::ssize(parts) < ranks; next += parts.back().count + 1) {
    parts.push_back(arena.slice(next, count_of(static_cast<int>(parts.size()))));
  }
  return parts;
}

// The arena has room for two sides, and its elements are off the alignment of a vector.
struct Sides {
  Sides(const Group& group, Buffer arena, std::size_t count)
      : rank(group.rank()),
        ranks(group.size()),
        count(count),
        first(arena.slice(0, arena.count / 2)),
        second(arena.slice(arena.count / 2, arena.count / 2)) {}

  static std::size_t arena_count(int ranks, std::size_t count) {
    return 2 * static_cast<std::size_t>(ranks + 1) * (count + 2);
  }
  [[nodiscard]] Buffer one(Buffer side, int index = 0) const {
    return side.slice(1 + (static_cast<std::size_t>(index) * count), count);
  }
  [[nodiscard]] Buffer all(Buffer side) const {
    return side.slice(1, count * static_cast<std::size_t>(ranks));
  }
  // One in three is empty.
  [[nodiscard]] std::size_t uneven(int key) const { return count * ((key + 2U) % 3) / 2; }
  template <class Part>
  [[nodiscard]] std::vector<Part> uneven_parts(Buffer side, int scale = 1, int offset = 0) const {
    return spread<Part>(side, ranks,
                        [=, this](int part) { return uneven((scale * part) + offset); });
  }
  template <class Part>
  [[nodiscard]] std::vector<Part> even_parts(Buffer side) const {
    return spread<Part>(side, ranks, [this](int /*part*/) { return count; });
  }

  int rank;
  int ranks;
  std::size_t count;
  Buffer first;
  Buffer second;
};

inline constexpr int kForms = 22;
// These two are not among those, since NCCL serves neither.
inline constexpr int kScan = kForms;
inline constexpr int kExclusiveScan = kForms + 1;

// Makes a call of one of the forms.
inline Work make_call(int form, Group& group, const Sides& at, Reduction how,
                      const CallOptions& options) {
  const Buffer in = at.first;
  const Buffer out = at.second;
  const int last = at.ranks - 1;
  const Buffer own_uneven = out.slice(1, at.uneven(at.rank));
  CallOptions as_torchs = options;
  as_torchs.has_equal_parts = true;
  switch (form) {
      // clang-format off
    case kScan:          return group.scan(at.one(in), how, options);
    case kExclusiveScan: return group.exclusive_scan(at.one(in), how, options);
    case 0:  return group.all_reduce(at.one(in), how, options);
    case 1:  return group.reduce(at.one(in), last, how, options);
    case 2:  return group.reduce_scatter(at.all(in), at.one(out), how, options);
    case 3:  return group.reduce_scatter(at.all(in), at.one(in, at.rank), how, options);
    case 4:  return group.reduce_scatter(at.all(in), at.one(in, last - at.rank), how, options);
    case 5:  return group.reduce_scatter(at.uneven_parts<ConstBuffer>(in), own_uneven, how, options);
    case 6:  return group.broadcast(at.one(in), last / 2, options);
    case 7:  return group.all_gather(at.one(in), at.all(out), options);
    case 8:  return group.all_gather(at.one(out, at.rank), at.all(out), options);
    case 9:  return group.all_gather(out.slice(2, at.count), at.all(out), options);
    case 10: return group.all_gather(own_uneven, at.uneven_parts<Buffer>(in), options);
    case 11: return group.gather(at.one(in), at.all(out), last, as_torchs);
    case 12: return group.scatter(at.even_parts<ConstBuffer>(in), at.one(out), last / 2, as_torchs);
    case 13: return group.all_to_all(at.all(in), at.all(out), options);
    case 14: return group.all_to_all(at.all(in), at.all(in), options);
    case 15: return group.all_to_all(at.uneven_parts<ConstBuffer>(in, 2, at.rank),
                                     at.uneven_parts<Buffer>(out, 1, 2 * at.rank), options);
    // One rank passes a list where the others pass a whole.
    case 16: return at.rank == 0
                 ? group.all_gather(at.one(in), at.even_parts<Buffer>(out), options)
                 : group.all_gather(at.one(in), at.all(out), options);
    case 17: return group.all_reduce_into(at.one(in), at.one(out), how, options);
    case 18: return group.all_reduce_into(at.one(in), in.slice(2, at.count), how, options);
    case 19: return group.gather(own_uneven, at.uneven_parts<Buffer>(in), last / 2, options);
    case 20: return group.scatter(at.uneven_parts<ConstBuffer>(in), own_uneven, last, options);
    default: return at.rank == last
                 ? group.reduce_scatter(at.even_parts<ConstBuffer>(in), at.one(out), how, options)
                 : group.reduce_scatter(at.all(in), at.one(out), how, options);
      // clang-format on
  }
}

}  // namespace sennit::test
