#include "collectives/scenario.hpp"

#include <algorithm>

#include "group/request.hpp"
#include "reduce/identity.hpp"
#include "support/reference.hpp"

// Null without ThreadSanitizer.
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);

namespace sennit::test {
namespace {

using Data = std::vector<std::byte>;

constexpr std::size_t kGuard = 16;  // bytes before and after the parts
constexpr std::byte kUnwritten{0xa5};

// Runs `work` unseen by ThreadSanitizer. It is for the model, whose data no other thread can reach,
// and which would otherwise take most of the time.
template <class Function>
auto privately(const Function& work) {
  const bool is_watched = AnnotateIgnoreWritesBegin != nullptr;
  if (is_watched) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  auto result = work();
  if (is_watched) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  return result;
}

double factor_of(int rank) { return 0.5 + rank; }

std::vector<Data> unwritten_like(const std::vector<Data>& parts) {
  std::vector<Data> blank;
  blank.reserve(parts.size());
  for (const Data& part : parts) blank.emplace_back(part.size(), kUnwritten);
  return blank;
}

// Parts that lie side by side, between guards.
struct Memory {
  Memory(DType dtype, const std::vector<Data>& parts) : bytes(kGuard, kUnwritten) {
    std::size_t size = 2 * kGuard;
    for (const Data& part : parts) size += part.size();
    bytes.reserve(size);
    for (const Data& part : parts) bytes.insert(bytes.end(), part.begin(), part.end());
    bytes.resize(bytes.size() + kGuard, kUnwritten);
    whole = {&bytes[kGuard], (bytes.size() - 2 * kGuard) / size_of(dtype), dtype};
    for (std::size_t first = 0; const Data& part : parts) {
      list.push_back(whole.slice(first, part.size() / size_of(dtype)));
      first += list.back().count;
    }
  }

  // Compares the parts as elements of `dtype`.
  [[nodiscard]] bool holds(DType dtype, const std::vector<Data>& parts) const {
    const auto is_guard = [](const auto& first) {
      return std::count(first, first + kGuard, kUnwritten) == kGuard;
    };
    const auto is_same = [dtype](Buffer own, const Data& part) {
      return same_bits(dtype, bytes_of(own), part);
    };
    return is_guard(bytes.begin()) && is_guard(bytes.rbegin()) &&
           std::ranges::equal(list, parts, is_same);
  }

  Data bytes;
  Buffer whole;
  std::vector<Buffer> list;
};

class Model {
 public:
  Model(const Scenario& call, int rank, int size) : call_(call), rank_(rank), size_(size) {}

  [[nodiscard]] std::vector<Data> inputs() const {
    std::vector<Data> parts;
    parts.reserve(size_);
    for (int to = 0; to < (has_input_parts(call_.kind) ? size_ : 1); ++to) {
      parts.push_back(sent(rank_, to));
    }
    return parts;
  }

  [[nodiscard]] std::vector<Data> outputs() const {
    std::vector<Data> parts;
    for (int from = 0; from < size_; ++from) {
      if (is_from_root() && from != call_.root) continue;
      if (is_scan(call_.kind) && from > rank_ - (call_.kind == Kind::scan ? 0 : 1)) break;
      parts.push_back(sent(from, rank_));
    }
    if (!reduces(call_.kind)) return parts;
    if (parts.empty()) {  // tests/reduce checks the identities themselves
      Data identity = sent(rank_, rank_);
      fill_with_identity(identity, call_.dtype, call_.op);
      return {identity};
    }
    std::vector<double> factors;
    factors.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) factors.push_back(factor_of(rank));
    return {reference_reduce(call_.dtype, call_.op, parts, factors)};
  }

 private:
  [[nodiscard]] bool is_from_root() const {
    return call_.kind == Kind::broadcast || call_.kind == Kind::scatter;
  }

  [[nodiscard]] Data sent(int from, int to) const {
    if (!has_input_parts(call_.kind)) to = 0;
    const int part = call_.kind == Kind::reduce_scatter ? to : from + 2 * to;
    const bool is_uneven = call_.uneven && !is_in_place(call_.kind);
    const std::size_t count = is_uneven ? call_.count * std::size_t(part % 3) / 2 : call_.count;
    return random_elements(call_.dtype, count, mix(call_.seed, std::uint64_t(from) * size_ + to));
  }

  const Scenario& call_;
  int rank_;
  int size_;
};

Work make_call(const Scenario& call, Group& group, const ConstParts& input, const Parts& output) {
  const CallOptions options{.async = call.async};
  const Reduction reduction(call.op, factor_of(group.rank()));
  switch (call.kind) {
    case Kind::all_reduce:
      return group.all_reduce(output.whole, reduction, options);
    case Kind::scan:
      return group.scan(output.whole, reduction, options);
    case Kind::exclusive_scan:
      return group.exclusive_scan(output.whole, reduction, options);
    case Kind::reduce:
      return group.reduce(output.whole, call.root, reduction, options);
    case Kind::broadcast:
      return group.broadcast(output.whole, call.root, options);
    case Kind::reduce_scatter:
      return group.reduce_scatter(input, output.whole, reduction, options);
    case Kind::scatter:
      return group.scatter(input, output.whole, call.root, options);
    case Kind::all_gather:
      return group.all_gather(input.whole, output, options);
    case Kind::gather:
      return group.gather(input.whole, output, call.root, options);
    default:
      return group.all_to_all(input, output, options);
  }
}

}  // namespace

bool Scenario::holds_on(Group& group) const {
  const auto own = static_cast<std::size_t>(group.rank());
  const bool is_root = group.rank() == root;
  const Model model(*this, group.rank(), group.size());
  const std::vector<Data> inputs = privately([&] { return model.inputs(); });
  const std::vector<Data> results = privately([&] { return model.outputs(); });
  const std::vector<Data> initial =
      privately([&] { return is_in_place(kind) ? inputs : unwritten_like(results); });
  const bool gets_nothing = !is_root && (kind == Kind::reduce || kind == Kind::gather);
  const std::vector<Data>& expected = gets_nothing ? initial : results;

  const Memory input(dtype, inputs);
  const Memory output(dtype, initial);
  const std::vector<ConstBuffer> input_list(input.list.begin(), input.list.end());
  ConstParts from = uneven && has_input_parts(kind) ? ConstParts(input_list) : input.whole;
  Parts to = uneven && has_output_parts(kind) ? Parts(output.list) : output.whole;
  if (in_place && kind == Kind::all_gather) {
    std::ranges::copy(inputs.front(), output.list[own].data);
    from = output.list[own];
  }
  if (!in_place && kind == Kind::all_reduce && (seed + own) % 2 == 0) {
    std::ranges::fill(bytes_of(output.whole), kUnwritten);
    group
        .all_reduce_into(input.whole, output.whole, {op, factor_of(group.rank())}, {.async = async})
        .wait();
    return output.holds(dtype, expected) && input.holds(DType::uint8, inputs);
  }
  if (in_place && kind == Kind::reduce_scatter) {
    make_call(*this, group, from, input.list[own]).wait();
    std::vector<Data> after = inputs;
    after[own] = expected.front();
    return input.holds(dtype, after);
  }
  if (in_place && kind == Kind::all_to_all && !uneven) {
    make_call(*this, group, from, input.whole).wait();
    return input.holds(dtype, expected);
  }
  make_call(*this, group, from, to).wait();
  return output.holds(dtype, expected) && input.holds(DType::uint8, inputs);
}

std::string Scenario::text() const {
  return concat(name(kind), '(', name(dtype), '[', count, "], ", name(op), ", root ", root, ')',
                uneven ? " uneven" : "", in_place ? " in place" : "", async ? " async" : "");
}

}  // namespace sennit::test
