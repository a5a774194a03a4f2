// Who sends what in a scan.
#pragma once

namespace sennit {

// On each level of the standard tree, a rank knows the total of its aligned block of `bit` ranks,
// and gives it to its partner in the sibling block. A rank in the right block puts the left one's
// total before its prefix. So its prefix is the tree over the ranks up to itself.
struct ScanStep {
  ScanStep(int rank, int size, int bit)
      : partner(rank ^ bit),
        is_right((rank & bit) != 0),
        needs_total((rank | ((2 * bit) - 1)) + 1 < size),
        sends(is_right ? needs_total : partner < size) {}

  [[nodiscard]] bool receives() const { return is_right || needs_total; }

  int partner;
  bool is_right;
  bool needs_total;  // some rank lies beyond both blocks, and will be given their sum
  bool sends;
};

}  // namespace sennit
