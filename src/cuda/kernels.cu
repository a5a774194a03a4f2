// The kernel's entry points, one for each format. scripts/ptx compiles this to kernels.ptx.
#include "cuda/kernels.hpp"

namespace sennit::cuda {

#define SENNIT_ENTRY_POINT(name, Format, Signed)                                          \
  extern "C" __attribute__((global)) void sennit_reduce_##name(KernelArguments call) {    \
    const uint64_t block_size = __nvvm_read_ptx_sreg_ntid_x();                            \
    Reduce<Format, Signed>::run(                                                          \
        call, __nvvm_read_ptx_sreg_ctaid_x() * block_size + __nvvm_read_ptx_sreg_tid_x(), \
        __nvvm_read_ptx_sreg_nctaid_x() * block_size);                                    \
  }

SENNIT_FOR_EACH_FORMAT(SENNIT_ENTRY_POINT)

}  // namespace sennit::cuda
