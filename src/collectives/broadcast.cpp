#include "collectives/collectives.hpp"
#include "collectives/selector.hpp"

namespace sennit {

// Each rank forwards a piece to its children as soon as the piece has arrived.
Task broadcast(Call& call, Bytes data, int root) {
  Layout& layout = call.layout;
  const Tree& tree =
      selector::chains_hosts(layout, data.size()) ? layout.chain(root) : layout.tree(root);
  const std::size_t piece_size = selector::one_way_piece_bytes(layout, data.size());
  const std::size_t pieces = pieces_in(data.size(), piece_size);
  if (tree.parent >= 0) call.expect(tree.parent, data.size());
  if (tree.children.empty()) call.will_write(data.size());
  for (std::size_t index = 0; index < pieces; ++index) {
    const Bytes piece = piece_of(data, index, piece_size);
    if (tree.parent >= 0) {
      call.receive(tree.parent, piece);
      co_await call.received();
    }
    co_await call.sent(selector::pieces_ahead(layout) * static_cast<int>(tree.children.size()));
    call.send(tree.children, piece);
  }
}

}  // namespace sennit
