#include <map>

#include "collectives/collectives.hpp"
#include "collectives/part_records.hpp"
#include "collectives/round.hpp"
#include "collectives/selector.hpp"

namespace sennit {
namespace {

// Each rank sends its parent the records of its whole subtree, in rank order.
Task gather_along_tree(Call& call, ConstBytes input, const Shares& output, int root) {
  const Tree& tree = call.layout.tree(root);
  std::map<int, ConstBytes> from_child;
  for (const int child : tree.children) {
    PartRecords& records = call.new_buffer();
    co_await receive_records(call, child, records);
    from_child[child] = records;
  }
  if (tree.parent >= 0) {
    PartRecords& records = call.new_buffer();
    for (const auto& [rank, child] : tree.descendants) {
      child < 0 ? append_record(records, input) : move_records(records, from_child[child], 1);
    }
    send_records(call, tree.parent, records);
    co_return send_if_long(call, root, input);
  }
  call.will_write(output.total());
  for (const auto& [rank, child] : tree.descendants) {
    if (child < 0) continue;
    co_await receive_part(call, rank, take_records(from_child[child], 1), output[rank]);
  }
  co_await call.copy(output[root], input);
  co_await call.received();
}

}  // namespace

Task gather(Call& call, ConstBytes input, const Shares& output, int root) {
  return selector::relays_parts(call.layout)
             ? gather_along_tree(call, input, output, root)
             : run_round(call, {Round::Flow::to_root, root, ConstShares::repeat(input), output});
}

}  // namespace sennit
