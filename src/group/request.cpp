#include "group/request.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "links/matcher.hpp"

namespace sennit {
namespace {

// The limit on a buffer's elements: far above any memory, and far enough below 2^64 that no product
// of sizes overflows.
constexpr std::size_t kMostElements = std::size_t{1} << 48;

bool overlap(ConstBytes one, ConstBytes other) {
  return !one.empty() && !other.empty() && std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

constexpr std::size_t kMostComparedInPairs = 32;

// Returns true if any input overlaps any output. Sorts by address, to avoid comparing every pair.
[[gnu::noinline]] bool any_overlap(std::span<const ConstBuffer> inputs,
                                   std::span<const Buffer> outputs) {
  std::vector<std::tuple<std::uintptr_t, std::size_t, std::size_t>> ranges;  // start, bytes, side
  const auto add = [&ranges](const ConstBuffer& buffer, std::size_t side) {
    const auto start = reinterpret_cast<std::uintptr_t>(buffer.data);
    if (buffer.count > 0) ranges.emplace_back(start, buffer.bytes(), side);
  };
  for (const ConstBuffer& input : inputs) add(input, 0);
  for (const Buffer& output : outputs) add(output, 1);
  std::ranges::sort(ranges);
  std::array<std::uintptr_t, 2> ends{};
  for (const auto& [start, bytes, side] : ranges) {
    if (start < ends[1 - side]) return true;
    ends[side] = std::max(ends[side], start + bytes);
  }
  return false;
}

[[gnu::noinline]] bool overlap_each_other(std::span<const Buffer> outputs) {
  const auto overlaps_earlier = [outputs](const Buffer& output) {
    return std::any_of(outputs.data(), &output, [&](const Buffer& earlier) {
      return overlap(bytes_of(earlier), bytes_of(output));
    });
  };
  if (outputs.size() <= kMostComparedInPairs) return std::ranges::any_of(outputs, overlaps_earlier);
  std::vector<ConstBytes> sorted;
  for (const Buffer& output : outputs) {
    if (output.count > 0) sorted.emplace_back(bytes_of(output));
  }
  std::ranges::sort(sorted, std::less(), &ConstBytes::data);
  return std::ranges::adjacent_find(sorted, overlap) != sorted.end();
}

void check_operator(const Signature& call) {
  const char* kind = name(call.kind);
  if (call.op == Op::function) {
    if (call.on_device) refuse(kind, ": a function can be the operator only in host memory");
  } else if (!can_reduce(call.dtype, call.op)) {
    refuse(kind, ": ", call.op > last_of(call.op) ? "that operator" : name(call.op),
           " has no meaning for ", name(call.dtype));
  }
  if (call.kind == Kind::exclusive_scan && (call.op == Op::avg || call.op == Op::function)) {
    refuse(kind, ": ", name(call.op), " has no identity to give rank 0");
  }
}

class Checker {
 public:
  Checker(const Roster& roster, Request& request)
      : roster_(roster), request_(request), call_(name(request.signature.kind)) {}

  template <class Byte>
  void check_alike(const char* side, const BasicParts<Byte>& parts) const {
    for (const BasicBuffer<Byte>& buffer : buffers_of(parts)) {
      check_buffer(call_, buffer);
      if (buffer.dtype != request_.signature.dtype) {
        refuse(call_, ": the ", side, " is ", name(buffer.dtype), ", but another buffer is ",
               name(request_.signature.dtype));
      }
      if (buffer.device != request_.device) {
        refuse(call_, ": the ", side, " is not on the same device as the other buffers");
      }
    }
  }

  // Checks that there is one part for each rank, and returns the element count of this rank's part.
  template <class Byte>
  std::size_t check_parts(const char* side, const BasicParts<Byte>& parts) const {
    const int ranks = roster_.size();
    if (!parts.list.empty()) {
      if (std::ssize(parts.list) != ranks) {
        refuse(call_, ": the ", side, " has ", parts.list.size(), " parts, but the group has ",
               ranks, " ranks");
      }
      return parts.list[static_cast<std::size_t>(roster_.rank)].count;
    }
    const std::size_t each = divide(parts.whole.count, ranks);
    if (each * static_cast<std::size_t>(ranks) != parts.whole.count) {
      refuse(call_, ": the ", side, "'s ", parts.whole.count, " elements do not divide among ",
             ranks, " ranks");
    }
    return each;
  }

  // Checks a call that has parts on one side, and one buffer of `single` elements on the other. If
  // the parts differ in length, and every rank knows them, adds their lengths to the signature.
  template <class Byte>
  void sign_parts(const char* side, const BasicParts<Byte>& parts, std::size_t single) const {
    if (const std::size_t own = check_parts(side, parts); own != single) {
      refuse(call_, ": this rank's part of the ", side, " has ", own,
             " elements, but its other buffer has ", single);
    }
    Signature& signature = request_.signature;
    const auto differs = [single](const BasicBuffer<Byte>& part) { return part.count != single; };
    if (has_root(signature.kind) || std::ranges::none_of(parts.list, differs)) return;
    signature.count = 0;
    for (const BasicBuffer<Byte>& part : parts.list) {
      signature.count += part.count;
      signature.detail = mix(signature.detail, part.count) | 1;
    }
  }

  [[nodiscard]] bool output_overlaps_input() const {
    const Kind kind = request_.signature.kind;
    const auto inputs = buffers_of(request_.input);
    const auto outputs = buffers_of(request_.output);
    if (std::min(inputs.size(), outputs.size()) > kMostComparedInPairs) {
      return any_overlap(inputs, outputs);
    }
    int pairs = 0;
    for (const ConstBuffer& input : inputs) {
      for (const Buffer& output : outputs) {
        pairs += overlap(bytes_of(input), bytes_of(output)) ? 1 : 0;
      }
    }
    if (pairs == 0) return false;
    if (pairs > 1 || kind == Kind::all_to_all) return true;
    const int ranks = roster_.size();
    return has_input_parts(kind)
               ? shares_of(request_.input, ranks)[roster_.rank].data() != request_.output.whole.data
               : shares_of(request_.output, ranks)[roster_.rank].data() !=
                     request_.input.whole.data;
  }

 private:
  const Roster& roster_;
  Request& request_;
  const char* call_;
};

}  // namespace

void check_buffer(const char* call, const ConstBuffer& buffer) {
  if (buffer.dtype >= DType::object) refuse(call, ": a buffer has an unknown dtype");
  if (buffer.count > kMostElements) refuse(call, ": a buffer has more than 2^48 elements");
  if (buffer.data == nullptr && buffer.count > 0) refuse(call, ": a buffer's data is null");
}

void check_root(const Roster& roster, Kind kind, int root) {
  if (roster.has(root)) return;
  refuse(name(kind), ": the root is ", root, ", but the group's ranks are 0 to ",
         roster.size() - 1);
}

Request::Request(const Roster& roster, Kind kind, const ConstParts& input, const Parts& output,
                 int root, Reduction reduction)
    : signature{.kind = kind, .op = reduction.op, .root = root},
      reduction(reduction),
      input(input),
      output(output) {
  check_root(roster, kind, root);
  const bool has_input = !is_in_place(kind) && (kind != Kind::scatter || root == roster.rank);
  const bool has_output = kind != Kind::gather || root == roster.rank;
  if (!has_input) this->input = is_in_place(kind) ? ConstParts(output.whole) : ConstParts();
  if (!has_output) this->output = {};
  const ConstBuffer model = has_output && (!has_output_parts(kind) || has_input_parts(kind))
                                ? ConstBuffer(buffers_of(output).front())
                                : input.whole;
  signature.dtype = model.dtype;
  signature.on_device = model.device != kHost;
  if (kind == Kind::gather || kind == Kind::scatter) signature.detail = Signature::kCountsAtRoot;
  signature.count = signature.omits_counts() ? 0 : model.count;
  device = model.device;

  const Checker checker(roster, *this);
  if (has_input) checker.check_alike("input", input);
  if (has_output) checker.check_alike("output", output);
  if (reduces(kind)) check_operator(signature);
  if (!has_input || !has_output) return;
  if (kind == Kind::all_to_all) {
    const std::size_t sent = checker.check_parts("input", input);
    if (const std::size_t expected = checker.check_parts("output", output); sent != expected) {
      refuse("all_to_all: this rank sends itself ", sent, " elements, but expects ", expected);
    }
  } else if (has_input_parts(kind)) {
    checker.sign_parts("input", input, model.count);
  } else {
    checker.sign_parts("output", output, model.count);
  }
  if (!output.list.empty() && overlap_each_other(output.list)) {
    overlap = Overlap::among_outputs;
  } else if (checker.output_overlaps_input()) {
    overlap = Overlap::with_input;
  }
}

void Request::read_from(const ConstBuffer& source) {
  const Buffer& result = output.whole;
  check_buffer("all_reduce", source);
  if (source.dtype != result.dtype || source.count != result.count) {
    refuse("all_reduce: the input is ", name(source.dtype), '[', source.count,
           "], but the output is ", name(result.dtype), '[', result.count, ']');
  }
  if (source.device != device)
    refuse("all_reduce: the input and the output are on different devices");
  input = source;
  if (source.data != result.data && sennit::overlap(bytes_of(source), bytes_of(result))) {
    overlap = Overlap::with_input;
  }
}

void Request::sign_equal_parts() {
  signature.detail = 0;
  signature.count = signature.kind == Kind::gather ? input.whole.count : output.whole.count;
}

void check_message(const Roster& roster, Kind kind, const ConstBuffer& data, int rank,
                   std::int64_t tag) {
  check_buffer(name(kind), data);
  if (!roster.has(rank) && (kind == Kind::send || rank != kAnySource)) {
    refuse(name(kind), ": the ", kind == Kind::send ? "destination" : "source", " is ", rank,
           ", but the group's ranks are 0 to ", roster.size() - 1);
  }
  if (tag == Envelope::kAnyTag && kind != Kind::send) return;
  if (tag <= -kTagLimit || tag >= kTagLimit) refuse(name(kind), ": the tag must lie within +-2^47");
}

}  // namespace sennit
