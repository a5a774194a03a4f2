// The 15 functions of MPI that XLA calls, with as much of their meaning as it uses.
#include "mpi_abi.hpp"

#include <memory>
#include <string_view>

namespace sennit::jax {
namespace {

using Handle = std::uintptr_t;

// Unused constants are zero, and so are none of these.
constexpr Handle kWorld = 1;
constexpr Handle kFirstType = 0x100;
constexpr Handle kFirstOp = 0x200;
constexpr std::size_t kLongestErrorString = 1023;

struct Request {
  Communicator& communicator;
  sennit_work* work;
};

// NOLINTBEGIN(performance-no-int-to-ptr): the ABI's handles are integers
Communicator& communicator_of(Handle handle) {
  return handle == kWorld ? world() : *reinterpret_cast<Communicator*>(handle);
}
std::unique_ptr<Request> take_request(Handle handle) {
  return std::unique_ptr<Request>(reinterpret_cast<Request*>(handle));
}
// NOLINTEND(performance-no-int-to-ptr)

// Sennit refuses what these make of an unknown handle, or of a count that has overflowed.
sennit_dtype dtype_of(Handle type) { return static_cast<int>(type - kFirstType); }
sennit_op op_of(Handle op) { return static_cast<int>(op - kFirstOp); }
std::size_t count_of(int count) { return static_cast<std::size_t>(count); }

template <class Body>
int blocking(Handle handle, const Body& body) {
  Communicator& communicator = communicator_of(handle);
  return enter(communicator) ? leave(communicator, body(communicator.group)) : kFailure;
}

// The use of the communicator lasts until MPI_Wait.
template <class Body>
int posting(Handle handle, Handle* request, const Body& body) {
  Communicator& communicator = communicator_of(handle);
  if (!enter(communicator)) return kFailure;
  auto made = std::make_unique<Request>(Request{communicator, nullptr});
  const sennit_status status = body(communicator.group, &made->work);
  if (status != SENNIT_OK) return leave(communicator, status);
  *request = reinterpret_cast<Handle>(made.release());
  return kSuccess;
}

sennit_status finish(sennit_work* work) {
  const sennit_status status = sennit_work_wait(work);
  sennit_work_free(work);
  return status;
}

}  // namespace

// sennit.jax calls this before XLA makes any call.
MPI_EXPORT void sennit_jax_set_world(sennit_group* group) {
  world().group = group;
  world().rank = sennit_rank(group);
}

MPI_EXPORT const int mpiabi_version_major = 2;
MPI_EXPORT const int mpiabi_version_minor = 9;
MPI_EXPORT const int mpiabi_version_patch = 0;
MPI_EXPORT const int mpiwrapper_version_major = 2;
MPI_EXPORT const int mpiwrapper_version_minor = 10;
MPI_EXPORT const int mpiwrapper_version_patch = 0;
MPI_EXPORT void mpiwrapper_export_fortran_constants_() {}

MPI_CONSTANT(MPIABI_SUCCESS, kSuccess)
MPI_CONSTANT(MPIABI_COMM_WORLD, kWorld)
MPI_CONSTANT(MPIABI_BYTE, kFirstType + SENNIT_BYTE)
MPI_CONSTANT(MPIABI_INT8_T, kFirstType + SENNIT_INT8)
MPI_CONSTANT(MPIABI_UINT8_T, kFirstType + SENNIT_UINT8)
MPI_CONSTANT(MPIABI_INT16_T, kFirstType + SENNIT_INT16)
MPI_CONSTANT(MPIABI_UINT16_T, kFirstType + SENNIT_UINT16)
MPI_CONSTANT(MPIABI_INT32_T, kFirstType + SENNIT_INT32)
MPI_CONSTANT(MPIABI_UINT32_T, kFirstType + SENNIT_UINT32)
MPI_CONSTANT(MPIABI_INT64_T, kFirstType + SENNIT_INT64)
MPI_CONSTANT(MPIABI_UINT64_T, kFirstType + SENNIT_UINT64)
MPI_CONSTANT(MPIABI_FLOAT, kFirstType + SENNIT_FLOAT32)
MPI_CONSTANT(MPIABI_DOUBLE, kFirstType + SENNIT_FLOAT64)
MPI_CONSTANT(MPIABI_C_COMPLEX, kFirstType + SENNIT_COMPLEX64)
MPI_CONSTANT(MPIABI_C_DOUBLE_COMPLEX, kFirstType + SENNIT_COMPLEX128)
MPI_CONSTANT(MPIABI_SUM, kFirstOp + SENNIT_SUM)
MPI_CONSTANT(MPIABI_PROD, kFirstOp + SENNIT_PRODUCT)
MPI_CONSTANT(MPIABI_MIN, kFirstOp + SENNIT_MIN)
MPI_CONSTANT(MPIABI_MAX, kFirstOp + SENNIT_MAX)

UNUSED_FUNCTION(MPIXABI_Query_cuda_support)
UNUSED_FUNCTION(MPIXABI_Query_hip_support)
UNUSED_FUNCTION(MPIXABI_Query_ze_support)

MPI_EXPORT int MPIABI_Init_thread(int* /*argc*/, char*** /*argv*/, int required, int* provided) {
  *provided = required;
  if (world().group != nullptr) return kSuccess;
  return fail(
      "jaxlib's MPI is Sennit, and serves only a process that has called sennit.jax.install()");
}

// Sennit closes its groups when the process exits.
MPI_EXPORT int MPIABI_Finalize() { return kSuccess; }
MPI_EXPORT int MPIABI_Comm_free(Handle* /*communicator*/) { return kSuccess; }

// XLA makes calls from its own threads too, and refuses them if this says no.
MPI_EXPORT int MPIABI_Is_thread_main(int* flag) {
  *flag = 1;
  return kSuccess;
}

MPI_EXPORT int MPIABI_Error_string(int /*code*/, char* text, int* length) {
  const std::size_t copied = (failure() + '\n').copy(text, kLongestErrorString);
  text[copied] = '\0';
  *length = static_cast<int>(copied);
  return kSuccess;
}

MPI_EXPORT int MPIABI_Comm_split(Handle parent, int colour, int key, Handle* made) {
  if (parent != kWorld) fail_for_unknown_use("splits of splits");
  *made = reinterpret_cast<Handle>(&split(colour, key));
  return kSuccess;
}

MPI_EXPORT int MPIABI_Comm_rank(Handle communicator, int* rank) {
  *rank = communicator_of(communicator).rank;
  return kSuccess;
}

MPI_EXPORT int MPIABI_Comm_size(Handle communicator, int* size) {
  const sennit_group* group = communicator_of(communicator).group;
  *size = sennit_size(group != nullptr ? group : world().group);
  return kSuccess;
}

MPI_EXPORT int MPIABI_Allreduce(const void* input, void* output, int count, Handle type, Handle op,
                                Handle communicator) {
  return blocking(communicator, [&](sennit_group* group) {
    return sennit_all_reduce_into(group, input, output, count_of(count), dtype_of(type), op_of(op),
                                  nullptr, nullptr);
  });
}

MPI_EXPORT int MPIABI_Allgather(const void* input, int count, Handle type, void* output,
                                int output_count, Handle output_type, Handle communicator) {
  if (count != output_count || type != output_type)
    return fail_for_unknown_use("mixed types in MPI_Allgather");
  return blocking(communicator, [&](sennit_group* group) {
    return sennit_all_gather(group, input, output, count_of(count), dtype_of(type), nullptr,
                             nullptr);
  });
}

MPI_EXPORT int MPIABI_Reduce_scatter(const void* input, void* output, const int* counts,
                                     Handle type, Handle op, Handle communicator) {
  for (int rank = 1; rank < sennit_size(communicator_of(communicator).group); ++rank) {
    if (counts[rank] != counts[0])
      return fail_for_unknown_use("unequal parts in MPI_Reduce_scatter");
  }
  return blocking(communicator, [&](sennit_group* group) {
    return sennit_reduce_scatter(group, input, output, count_of(counts[0]), dtype_of(type),
                                 op_of(op), nullptr, nullptr);
  });
}

// XLA never asks for a status, here or in MPI_Wait.
MPI_EXPORT int MPIABI_Sendrecv(const void* input, int count, Handle type, int destination, int tag,
                               void* output, int output_count, Handle output_type, int source,
                               int output_tag, Handle communicator, void* /*status*/) {
  return blocking(communicator, [&](sennit_group* group) {
    sennit_work* receive = nullptr;
    const sennit_status posted =
        sennit_recv(group, output, count_of(output_count), dtype_of(output_type), source,
                    output_tag, nullptr, &receive);
    if (posted != SENNIT_OK) return posted;
    const sennit_status sent = sennit_send(group, input, count_of(count), dtype_of(type),
                                           destination, tag, nullptr, nullptr);
    if (sent == SENNIT_OK) return finish(receive);
    sennit_work_free(receive);
    return sent;
  });
}

MPI_EXPORT int MPIABI_Isend(const void* data, int count, Handle type, int destination, int tag,
                            Handle communicator, Handle* request) {
  return posting(communicator, request, [&](sennit_group* group, sennit_work** work) {
    return sennit_send(group, data, count_of(count), dtype_of(type), destination, tag, nullptr,
                       work);
  });
}

MPI_EXPORT int MPIABI_Irecv(void* data, int count, Handle type, int source, int tag,
                            Handle communicator, Handle* request) {
  return posting(communicator, request, [&](sennit_group* group, sennit_work** work) {
    return sennit_recv(group, data, count_of(count), dtype_of(type), source, tag, nullptr, work);
  });
}

MPI_EXPORT int MPIABI_Wait(const Handle* request, void* /*status*/) {
  const std::unique_ptr<Request> pending = take_request(*request);
  return leave(pending->communicator, finish(pending->work));
}

}  // namespace sennit::jax
