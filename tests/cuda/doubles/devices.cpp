// The test driver's functions for devices, contexts, streams and events.
#include <cstdio>
#include <future>
#include <utility>

#include "cuda/doubles/machine.hpp"

// NOLINTBEGIN(readability-identifier-naming): the driver's names
namespace sennit::test_gpu {

using namespace cuda;

TEST_GPU_API int cuGetErrorName(int result, const char** name) {
  *name = result == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY"
          : result == kNoDevice  ? "CUDA_ERROR_NO_DEVICE"
                                 : "CUDA_ERROR_UNKNOWN";
  return kSuccess;
}

TEST_GPU_API int cuGetErrorString(int /*result*/, const char** text) {
  *text = "the test driver refuses";
  return kSuccess;
}

TEST_GPU_API int cuInit(unsigned /*flags*/) {
  return machine().visible.empty() ? kNoDevice : enter(Needs::nothing);
}

TEST_GPU_API int cuDriverGetVersion(int* version) {
  *version = 13000;
  return kSuccess;
}

TEST_GPU_API int cuDeviceGetCount(int* count) {
  if (const int error = enter(Needs::nothing)) return error;
  *count = static_cast<int>(machine().visible.size());
  return kSuccess;
}

TEST_GPU_API int cuDeviceGet(int* device, int ordinal) {
  if (const int error = enter(Needs::nothing)) return error;
  if (ordinal < 0 || ordinal >= std::ssize(machine().visible)) return kInvalidDevice;
  *device = ordinal;
  return kSuccess;
}

TEST_GPU_API int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::ignore = std::snprintf(name, static_cast<std::size_t>(size), "Test GPU");
  return enter(Needs::nothing);
}

TEST_GPU_API int cuDeviceGetPCIBusId(char* bus, int size, int device) {
  std::ignore = std::snprintf(bus, static_cast<std::size_t>(size), "FFFF:%02X:00.0",
                              machine().gpu_of(device));
  return enter(Needs::nothing);
}

TEST_GPU_API int cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  if (const int error = enter(Needs::nothing)) return error;
  *uuid = uuid_of(machine().gpu_of(device));
  return kSuccess;
}

TEST_GPU_API int cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  if (const int error = enter(Needs::nothing)) return error;
  const bool is_sharing =
      which == kUnifiedAddressing || which == kVirtualMemory || which == kPosixDescriptors;
  if (!is_sharing && which != kMultiprocessorCount) return kInvalidValue;
  *value = is_sharing ? machine().options.unified : 1;
  return kSuccess;
}

TEST_GPU_API int cuDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer ? machine().options.peers : 0;
  return enter(Needs::nothing);
}

TEST_GPU_API int cuDeviceGetP2PAttribute(int* value, int /*which*/, int /*from*/, int /*to*/) {
  *value = 0;
  return enter(Needs::nothing);
}

TEST_GPU_API int cuDevicePrimaryCtxRetain(Context* context, int device) {
  if (const int error = enter(Needs::nothing)) return error;
  *context = machine().contexts[static_cast<std::size_t>(machine().gpu_of(device))];
  return kSuccess;
}

TEST_GPU_API int cuCtxPushCurrent_v2(Context context) {
  if (const int error = enter(Needs::nothing)) return error;
  context_stack().push_back(context);
  return kSuccess;
}

TEST_GPU_API int cuCtxPopCurrent_v2(Context* context) {
  if (current_gpu() < 0) return kInvalidContext;
  *context = context_stack().back();
  context_stack().pop_back();
  return kSuccess;
}

TEST_GPU_API int cuThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int own = 0;
  std::swap(own, *mode);
  return kSuccess;
}

TEST_GPU_API int cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return enter(Needs::context);
}

TEST_GPU_API int cuStreamCreateWithPriority(Stream* stream, unsigned flags, int /*priority*/) {
  if (const int error = enter(Needs::context)) return error;
  if (flags != kStreamNonBlocking) violation("a stream would wait for the default stream");
  *stream = machine().keep<OpaqueStream>(current_gpu());
  return kSuccess;
}

// Polls that find nothing are not counted, so that a call's number does not depend on timing.
TEST_GPU_API int cuStreamQuery(Stream stream) {
  return machine().scheduler.is_busy(&machine().queue(stream)) ? kNotReady : enter(Needs::context);
}

TEST_GPU_API int cuStreamSynchronize(Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  machine().scheduler.await(machine().enqueue(stream, [] { return true; }));
  return kSuccess;
}

TEST_GPU_API int cuStreamIsCapturing(Stream stream, int* status) {
  if (const int error = enter(Needs::context)) return error;
  *status = machine().queue(stream).is_capturing ? 1 : kCaptureNone;
  return kSuccess;
}

TEST_GPU_API int cuStreamBeginCapture_v2(Stream stream, int /*mode*/) {
  machine().queue(stream).is_capturing = true;
  return kSuccess;
}

TEST_GPU_API int cuStreamEndCapture(Stream stream, void** graph) {
  machine().queue(stream).is_capturing = false;
  *graph = nullptr;
  return kSuccess;
}

TEST_GPU_API int cuEventCreate(Event* event, unsigned /*flags*/) {
  if (const int error = enter(Needs::context)) return error;
  *event = machine().keep<OpaqueEvent>(current_gpu());
  return kSuccess;
}

TEST_GPU_API int cuEventRecord(Event event, Stream stream) {
  if (const int error = enter(Needs::context)) return error;
  if (event->gpu != current_gpu()) violation("an event was recorded in another context");
  event->work = machine().enqueue(stream, [] { return true; });
  return kSuccess;
}

TEST_GPU_API int cuEventQuery(Event event) {
  return machine().scheduler.is_pending(event->work) ? kNotReady : enter(Needs::context);
}

TEST_GPU_API int cuLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
  machine().enqueue(stream, [=, call = std::shared_future<void>()]() mutable {
    if (!call.valid()) call = std::async(std::launch::async, function, argument);
    return call.wait_for(0s) == std::future_status::ready;
  });
  return kSuccess;
}

}  // namespace sennit::test_gpu
// NOLINTEND(readability-identifier-naming)
