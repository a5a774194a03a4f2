#include <map>

#include "collectives/collectives.hpp"
#include "collectives/part_records.hpp"
#include "collectives/round.hpp"
#include "collectives/selector.hpp"

namespace sennit {
namespace {

// A rank gets the records of its whole subtree, in rank order, and passes on all but its own.
Task scatter_along_tree(Call& call, const ConstShares& input, Bytes output, int root) {
  const Tree& tree = call.layout.tree(root);
  PartRecords& held = call.new_buffer();
  if (tree.parent >= 0) {
    co_await receive_records(call, tree.parent, held);
  } else {
    for (const auto& [rank, child] : tree.descendants) append_record(held, input[rank]);
  }
  std::map<int, PartRecords*> for_child;
  for (const int child : tree.children) for_child[child] = &call.new_buffer();
  ConstBytes rest = held;
  ConstBytes own;
  for (const auto& [rank, child] : tree.descendants) {
    if (child < 0) own = take_records(rest, 1);
    if (child >= 0) move_records(*for_child[child], rest, 1);
  }
  for (const int child : tree.children) send_records(call, child, *for_child[child]);
  if (tree.parent >= 0) {
    co_await receive_part(call, root, own, output);
    co_await call.received();
    co_return;
  }
  for (const auto& [rank, child] : tree.descendants) {
    if (child >= 0) send_if_long(call, rank, input[rank]);
  }
  co_await call.copy(output, input[root]);
}

}  // namespace

Task scatter(Call& call, const ConstShares& input, Bytes output, int root) {
  return selector::relays_parts(call.layout)
             ? scatter_along_tree(call, input, output, root)
             : run_round(call, {Round::Flow::from_root, root, input, Shares::repeat(output)});
}

}  // namespace sennit
