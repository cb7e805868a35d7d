#include "serra/runtime/stream.h"

#include "runtime/cuda/error_word.h"
#include "runtime/cuda/open_capture.h"
#include "runtime/cuda/queue.h"

#include <chrono>

namespace serra {

/// Owns a stream that Serra created.
struct Stream::Impl {
  explicit Impl(const cuda::Context& context) : context(context), epoch(context.epoch()) {
    const cuda::Current current(context);
    SERRA_CUDA_CALL(current, cuStreamCreate, &handle, CU_STREAM_NON_BLOCKING);
  }
  ~Impl() {
    cuda::release_word(context.device(), handle);
    context.release(epoch, [&](const cuda::Driver::Api& api) { api.cuStreamDestroy(handle); });
  }

  const cuda::Context& context;
  std::uint64_t epoch;
  CUstream handle = nullptr;
};

struct Event::Impl {
  explicit Impl(Device device) : device(device) {
    if (device.is_cpu())
      return;
    const cuda::Current current(device);
    epoch = current.context().epoch();
    SERRA_CUDA_CALL(current, cuEventCreate, &handle, CU_EVENT_DEFAULT);
  }
  ~Impl() {
    if (handle)
      cuda::Context::of(device).release(
          epoch, [&](const cuda::Driver::Api& api) { api.cuEventDestroy(handle); });
  }

  Device device;
  std::chrono::steady_clock::time_point host_time = std::chrono::steady_clock::now();
  std::uint64_t epoch = 0;
  CUevent handle = nullptr;
  cuda::ErrorWords words;
};

Stream Stream::create(Device device) {
  Stream stream(device);
  if (!device.is_cpu()) {
    stream.impl_ = std::make_shared<Impl>(cuda::Context::of(device));
    stream.native_ = stream.impl_->handle;
  }
  return stream;
}

Stream Stream::wrap(Device device, void* native) {
  if (device.is_cpu() && native)
    fail("a CUDA stream cannot belong to the cpu");
  Stream stream(device);
  stream.native_ = native;
  return stream;
}

bool Stream::is_capturing() const {
  if (device_.is_cpu())
    return false;
  if (cuda::OpenCapture::of(*this))
    return true;
  const cuda::Current current(device_);
  CUstreamCaptureStatus status{};
  const CUresult result =
      current.api().cuStreamIsCapturing(static_cast<CUstream>(native_), &status);
  // Then this is the default stream, whose work would have to follow captured work.
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    return true;
  current.check(result, "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Stream::synchronize() const {
  if (device_.is_cpu())
    return;
  const cuda::Current current(device_);
  SERRA_CUDA_CALL(current, cuStreamSynchronize, cuda::queue_of(*this));
  cuda::throw_error(*this);
}

void Stream::poll() const {
  if (!device_.is_cpu() && cuda::has_error(device_) && !is_capturing())
    device_.synchronize();
}

Event Stream::record() const {
  auto event = std::make_shared<Event::Impl>(device_);
  if (!device_.is_cpu()) {
    const cuda::Current current(device_);
    SERRA_CUDA_CALL(current, cuEventRecord, event->handle, cuda::queue_of(*this));
    event->words = cuda::words_of(*this);
  }
  return Event(std::move(event));
}

void Stream::wait(const Event& event) const {
  // Only a driver's own events can hold back its streams. For any other, the host waits.
  if (device_.is_cpu() || device_.kind() != event.device().kind())
    return event.synchronize();
  const cuda::Current current(device_);
  SERRA_CUDA_CALL(current, cuStreamWaitEvent, cuda::queue_of(*this), event.impl_->handle,
                  CU_EVENT_WAIT_DEFAULT);
  if (device_ == event.device())
    cuda::follow(*this, event.impl_->words);
}

Event::Event(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Device Event::device() const {
  return impl_->device;
}

bool Event::ready() const {
  if (device().is_cpu())
    return true;
  const cuda::Current current(device());
  const CUresult status = current.api().cuEventQuery(impl_->handle);
  if (status == CUDA_ERROR_NOT_READY)
    return false;
  current.check(status, "cuEventQuery");
  return true;
}

void Event::synchronize() const {
  if (device().is_cpu())
    return;
  const cuda::Current current(device());
  SERRA_CUDA_CALL(current, cuEventSynchronize, impl_->handle);
  cuda::throw_error(device(), impl_->words);
}

double Event::milliseconds_since(const Event& start) const {
  if (start.device() != device())
    fail("cannot time from an event on {} to one on {}", to_string(start.device()),
         to_string(device()));
  if (device().is_cpu())
    return std::chrono::duration<double, std::milli>(impl_->host_time - start.impl_->host_time)
        .count();
  start.synchronize();
  synchronize();
  const cuda::Current current(device());
  float milliseconds = 0;
  SERRA_CUDA_CALL(current, cuEventElapsedTime, &milliseconds, start.impl_->handle, impl_->handle);
  return milliseconds;
}

} // namespace serra
