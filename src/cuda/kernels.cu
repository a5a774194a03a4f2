// The kernels' entry points. scripts/ptx compiles this to kernels.ptx.
#include "cuda/cell.hpp"
#include "cuda/kernels.hpp"

namespace sennit::cuda {

#define SENNIT_ENTRY_POINT(symbol, Arguments, ...)                                               \
  extern "C" __attribute__((global)) void symbol(Arguments call) {                               \
    const uint64_t block_size = __nvvm_read_ptx_sreg_ntid_x();                                   \
    __VA_ARGS__::run(call,                                                                       \
                     __nvvm_read_ptx_sreg_ctaid_x() * block_size + __nvvm_read_ptx_sreg_tid_x(), \
                     __nvvm_read_ptx_sreg_nctaid_x() * block_size);                              \
  }
#define SENNIT_REDUCE(name, Format, Signed) \
  SENNIT_ENTRY_POINT(sennit_reduce_##name, KernelArguments, Reduce<Format, Signed>)

SENNIT_FOR_EACH_FORMAT(SENNIT_REDUCE)
SENNIT_ENTRY_POINT(sennit_move, MoveArguments, Mover)
SENNIT_ENTRY_POINT(sennit_scan_for_nan, ScanArguments, NanScanner)

}  // namespace sennit::cuda
