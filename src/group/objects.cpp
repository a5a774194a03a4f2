// Collectives and messages of serialised objects, whose receivers learn the lengths as they go.
#include <sys/mman.h>

#include <array>

#include "base/error.hpp"
#include "group/host_calls.hpp"
#include "group/member.hpp"
#include "group/perform.hpp"

namespace sennit::detail {
namespace {

// A long object's memory is new, and a fault for each small page would take longer than its
// transfer.
Bytes allocate_in(Object& object, std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  object = {std::make_unique_for_overwrite<Object::Memory>(size), size};
  void* first = object.data.get();
  if (std::size_t left = size; std::align(kHugePage, kHugePage, first, left) != nullptr) {
    madvise(first, left / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return {object.data.get(), size};
}

// Two collectives of one kind, under one signature: first of the lengths, and then of the bytes.
class ObjectCollective final : public HostCollective {
 public:
  ObjectCollective(Member& member, Kind kind, std::span<const ConstBytes> inputs, int root,
                   std::vector<Object>& outputs)
      : HostCollective(member, Lane::cpu, {.kind = kind, .dtype = DType::object, .root = root}, {}),
        outputs_(outputs) {
    inputs_.assign(inputs.begin(), inputs.end());
    for (const ConstBytes input : inputs) lengths_.push_back(input.size());
    lengths_.resize(inputs.size() + outputs.size());
  }

 private:
  Task make_task(Call& call) override { return exchange(call, *this); }

  static Task exchange(Call& call, ObjectCollective& self) {
    const std::span lengths(self.lengths_);
    const std::span sent = lengths.first(self.inputs_.size());
    const std::span received = lengths.subspan(sent.size());
    const Request of_lengths = self.request(ConstBuffer(sent), Buffer(received));
    co_await perform(call, of_lengths);
    std::vector<Buffer> places;
    places.reserve(received.size());
    for (std::size_t i = 0; i < received.size(); ++i) {
      places.emplace_back(allocate_in(self.outputs_[i], received[i]));
    }
    const Kind kind = self.record.signature.kind;
    const Request of_bytes = self.request(side_of(self.inputs_, has_input_parts(kind)),
                                          side_of(places, has_output_parts(kind)));
    co_await perform(call, of_bytes);
  }

  template <class Byte>
  static BasicParts<Byte> side_of(const std::vector<BasicBuffer<Byte>>& buffers, bool has_parts) {
    return has_parts || buffers.empty() ? BasicParts<Byte>(buffers)
                                        : BasicParts<Byte>(buffers.front());
  }

  [[nodiscard]] Request request(const ConstParts& input, const Parts& output) const {
    const Roster& roster = member.state.roster;
    const Signature& call = record.signature;
    if (call.kind != Kind::broadcast || call.root != roster.rank) {
      return {roster, call.kind, input, output, call.root};
    }
    return {roster, call.kind, {}, only_read(input.whole), call.root};
  }

  std::vector<ConstBuffer> inputs_;
  std::vector<Object>& outputs_;
  std::vector<std::uint64_t> lengths_;  // of the inputs, and then of the outputs
};

}  // namespace

std::vector<Object> exchange_objects(Group& group, ObjectCall call,
                                     std::span<const ConstBytes> inputs, int root) try {
  constexpr std::array kKinds{Kind::broadcast, Kind::all_gather, Kind::gather, Kind::scatter,
                              Kind::all_to_all};
  const Kind kind = kKinds.at(static_cast<std::size_t>(call));
  Member& member = Member::of(group);
  const Roster& roster = member.state.roster;
  check_root(roster, kind, root);
  const auto ranks = static_cast<std::size_t>(roster.size());
  const bool is_root = roster.rank == root;
  if (has_input_parts(kind) && (is_root || !has_root(kind)) && inputs.size() != ranks) {
    refuse(name(kind), ": the list has ", inputs.size(), " objects, but the group has ", ranks,
           " ranks");
  }
  const bool gets_none = is_root ? kind == Kind::broadcast : kind == Kind::gather;
  std::vector<Object> outputs(gets_none ? 0 : has_output_parts(kind) ? ranks : 1);
  ObjectCollective operation(member, kind, inputs, root, outputs);
  const Engine::Guard guard(member.engine());
  member.run_to_end(operation);
  return outputs;
} catch (const std::bad_alloc&) {
  Member::of(group).fail_and_throw(std::current_exception());
}

Work send_object(Group& group, ConstBytes object, int destination, std::int64_t tag,
                 const CallOptions& options) try {
  Member& member = Member::of(group);
  check_message(member.state.roster, Kind::send, object, destination, tag);
  return member.message(Kind::send, only_read({object.data(), object.size(), DType::object}),
                        destination, tag, options);
} catch (const std::bad_alloc&) {
  Member::of(group).fail_and_throw(std::current_exception());
}

Object recv_object(Group& group, int source, std::int64_t tag) try {
  Member& member = Member::of(group);
  check_message(member.state.roster, Kind::recv, {}, source, tag);
  Object object;
  std::function allocate = [&object](std::size_t bytes) -> std::byte* {
    try {
      return allocate_in(object, bytes).data();
    } catch (const std::bad_alloc&) {
      return nullptr;  // an exception would fail the link, and with it other groups
    }
  };
  const Engine::Guard guard(member.engine());
  PointToPoint receive(member, Kind::recv, {nullptr, 0, DType::object}, source, tag, {}, {});
  receive.envelope->allocate = &allocate;
  member.run_to_end(receive);
  return object;
} catch (const std::bad_alloc&) {
  Member::of(group).fail_and_throw(std::current_exception());
}

}  // namespace sennit::detail
