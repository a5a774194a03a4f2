// The 15 functions of MPI that XLA calls, with as much of their meaning as it uses.
#include "mpi_abi.hpp"

#include <memory>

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
Communicator& communicator_of(Handle handle) { return *reinterpret_cast<Communicator*>(handle); }
std::unique_ptr<Request> take_request(Handle handle) {
  return std::unique_ptr<Request>(reinterpret_cast<Request*>(handle));
}
// NOLINTEND(performance-no-int-to-ptr)

// Sennit refuses what these make of an unknown handle, or of a count that has overflowed.
sennit_dtype dtype_of(Handle type) { return static_cast<int>(type - kFirstType); }
sennit_op op_of(Handle op) { return static_cast<int>(op - kFirstOp); }
std::size_t count_of(int count) { return static_cast<std::size_t>(count); }

// Returns null for the world, of which XLA asks only the rank, the size and splits.
Communicator* find(Handle handle) { return handle == kWorld ? nullptr : &communicator_of(handle); }

// Returns null, having failed if need be, unless a use of the communicator has begun.
Communicator* entered(Handle handle) {
  if (handle == kWorld) fail_for_unknown_use("calls on MPI_COMM_WORLD");
  return handle != kWorld && enter(communicator_of(handle)) ? find(handle) : nullptr;
}

template <class Body>
int collective(Handle handle, const Body& body) {
  Communicator* communicator = entered(handle);
  if (communicator == nullptr) return kFailure;
  if (communicator->is_rehearsed.exchange(false)) return leave(*communicator, SENNIT_OK);
  const sennit_status joined = join(*communicator);
  return leave(*communicator, joined == SENNIT_OK ? body(communicator->group) : joined);
}

// The use of the communicator lasts until MPI_Wait.
template <class Body>
int posting(Handle handle, Handle* request, const Body& body) {
  Communicator* communicator = entered(handle);
  if (communicator == nullptr) return kFailure;
  auto made = std::make_unique<Request>(Request{*communicator, nullptr});
  const sennit_status status = body(*communicator, &made->work);
  if (status != SENNIT_OK) return leave(*communicator, status);
  *request = reinterpret_cast<Handle>(made.release());
  return kSuccess;
}

}  // namespace

// These four are for sennit.jax.
MPI_EXPORT void sennit_jax_set_world(sennit_group* group) { set_world(group); }
MPI_EXPORT void sennit_jax_rehearse(const int* members, int count, std::int64_t tag) {
  rehearse({members, members + count}, tag);
}
MPI_EXPORT int sennit_jax_end_rehearsal() { return end_rehearsal() ? kSuccess : kFailure; }
MPI_EXPORT void sennit_jax_abort() { fail("the program has ended with an exception"); }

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
  if (world() != nullptr) return kSuccess;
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

MPI_EXPORT int MPIABI_Comm_split(Handle parent, int /*colour*/, int key, Handle* made) {
  if (parent != kWorld) fail_for_unknown_use("splits of splits");
  *made = reinterpret_cast<Handle>(&split(key));
  return kSuccess;
}

MPI_EXPORT int MPIABI_Comm_rank(Handle communicator, int* rank) {
  const Communicator* found = find(communicator);
  *rank = found != nullptr ? found->rank : sennit_rank(world());
  return kSuccess;
}

MPI_EXPORT int MPIABI_Comm_size(Handle communicator, int* size) {
  const Communicator* found = find(communicator);
  const bool is_known = found != nullptr && !found->members.empty();
  *size = is_known ? static_cast<int>(found->members.size()) : sennit_size(world());
  return kSuccess;
}

MPI_EXPORT int MPIABI_Allreduce(const void* input, void* output, int count, Handle type, Handle op,
                                Handle communicator) {
  return collective(communicator, [&](sennit_group* group) {
    return sennit_all_reduce_into(group, input, output, count_of(count), dtype_of(type), op_of(op),
                                  nullptr, nullptr);
  });
}

MPI_EXPORT int MPIABI_Allgather(const void* input, int count, Handle type, void* output,
                                int output_count, Handle output_type, Handle communicator) {
  if (count != output_count || type != output_type)
    return fail_for_unknown_use("mixed types in MPI_Allgather");
  return collective(communicator, [&](sennit_group* group) {
    return sennit_all_gather(group, input, output, count_of(count), dtype_of(type), nullptr,
                             nullptr);
  });
}

MPI_EXPORT int MPIABI_Reduce_scatter(const void* input, void* output, const int* counts,
                                     Handle type, Handle op, Handle communicator) {
  int size = 0;
  MPIABI_Comm_size(communicator, &size);
  for (int rank = 1; rank < size; ++rank) {
    if (counts[rank] != counts[0])
      return fail_for_unknown_use("unequal parts in MPI_Reduce_scatter");
  }
  return collective(communicator, [&](sennit_group* group) {
    return sennit_reduce_scatter(group, input, output, count_of(counts[0]), dtype_of(type),
                                 op_of(op), nullptr, nullptr);
  });
}

// XLA gives every message the tag 0, and never asks for a status.
MPI_EXPORT int MPIABI_Isend(const void* data, int count, Handle type, int destination, int /*tag*/,
                            Handle communicator, Handle* request) {
  return posting(communicator, request, [&](const Communicator& own, sennit_work** work) {
    return sennit_send(world(), data, count_of(count), dtype_of(type), own.in_world(destination),
                       own.tag, nullptr, work);
  });
}

MPI_EXPORT int MPIABI_Irecv(void* data, int count, Handle type, int source, int /*tag*/,
                            Handle communicator, Handle* request) {
  return posting(communicator, request, [&](const Communicator& own, sennit_work** work) {
    return sennit_recv(world(), data, count_of(count), dtype_of(type), own.in_world(source),
                       own.tag, nullptr, work);
  });
}

MPI_EXPORT int MPIABI_Wait(const Handle* request, void* /*status*/) {
  const std::unique_ptr<Request> pending = take_request(*request);
  const sennit_status status = sennit_work_wait(pending->work);
  sennit_work_free(pending->work);
  return leave(pending->communicator, status);
}

MPI_EXPORT int MPIABI_Sendrecv(const void* input, int count, Handle type, int destination, int tag,
                               void* output, int output_count, Handle output_type, int source,
                               int output_tag, Handle communicator, void* status) {
  Handle receive = 0;
  Handle send = 0;
  const bool is_posted =
      MPIABI_Irecv(output, output_count, output_type, source, output_tag, communicator, &receive) ==
          kSuccess &&
      MPIABI_Isend(input, count, type, destination, tag, communicator, &send) == kSuccess;
  return is_posted && MPIABI_Wait(&receive, status) == kSuccess ? MPIABI_Wait(&send, status)
                                                                : kFailure;
}

}  // namespace sennit::jax
