// The names and meanings of the statuses that the simulator can return.

#include <cuda.h>

#include <algorithm>
#include <array>

namespace {

struct Status {
  CUresult code;
  const char* name;
  const char* meaning;
};

#define SERRA_ERROR(name, meaning)                                                                 \
  Status {                                                                                         \
    CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning                                                \
  }
constexpr std::array statuses{
    Status{CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    SERRA_ERROR(INVALID_VALUE, "invalid argument"),
    SERRA_ERROR(OUT_OF_MEMORY, "out of memory"),
    SERRA_ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    SERRA_ERROR(INVALID_DEVICE, "invalid device ordinal"),
    SERRA_ERROR(INVALID_IMAGE, "the module's image is invalid"),
    SERRA_ERROR(INVALID_CONTEXT, "invalid device context"),
    SERRA_ERROR(NO_BINARY_FOR_GPU, "the module has no code for this device"),
    SERRA_ERROR(INVALID_PTX, "the PTX could not be compiled"),
    SERRA_ERROR(FILE_NOT_FOUND, "file not found"),
    SERRA_ERROR(INVALID_HANDLE, "invalid resource handle"),
    SERRA_ERROR(ILLEGAL_STATE, "the resource is not in a state for this"),
    SERRA_ERROR(NOT_FOUND, "named symbol not found"),
    SERRA_ERROR(NOT_READY, "the work has not finished"),
    SERRA_ERROR(ILLEGAL_ADDRESS, "a kernel accessed an illegal address"),
    SERRA_ERROR(LAUNCH_TIMEOUT, "a kernel could not finish"),
    SERRA_ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    SERRA_ERROR(ASSERT, "a device-side assertion failed"),
    SERRA_ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the host memory is already registered"),
    SERRA_ERROR(HOST_MEMORY_NOT_REGISTERED, "the host memory is not registered"),
    SERRA_ERROR(ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction"),
    SERRA_ERROR(MISALIGNED_ADDRESS, "a kernel accessed a misaligned address"),
    SERRA_ERROR(INVALID_ADDRESS_SPACE, "a kernel used the wrong address space"),
    SERRA_ERROR(INVALID_PC, "a kernel branched outside its code"),
    SERRA_ERROR(LAUNCH_FAILED, "a kernel failed"),
    SERRA_ERROR(NOT_SUPPORTED, "operation not supported"),
    SERRA_ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    SERRA_ERROR(STREAM_CAPTURE_INVALIDATED, "the capture failed earlier"),
    SERRA_ERROR(STREAM_CAPTURE_MERGE, "two captures would be merged"),
    SERRA_ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    SERRA_ERROR(STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    SERRA_ERROR(STREAM_CAPTURE_ISOLATION, "a dependency would leave the capture"),
    SERRA_ERROR(STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a capture"),
    SERRA_ERROR(CAPTURED_EVENT, "the event belongs to a capture"),
    SERRA_ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture belongs to another thread"),
    SERRA_ERROR(UNKNOWN, "unknown error"),
};
#undef SERRA_ERROR

CUresult look_up(CUresult code, const char* Status::* field, const char** text) {
  if (!text)
    return CUDA_ERROR_INVALID_VALUE;
  const auto* status = std::ranges::find(statuses, code, &Status::code);
  *text = status == statuses.end() ? nullptr : status->*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult cuGetErrorName(CUresult error, const char** text) {
  return look_up(error, &Status::name, text);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return look_up(error, &Status::meaning, text);
}
