#include "serra/runtime/series_timer.h"

#include "runtime/cuda/context.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace serra {
namespace {

class ClockEvent final : public TimingEvent {
public:
  void record(const Stream&) override { time_ = std::chrono::steady_clock::now(); }
  bool ready() const override { return true; }
  void synchronize() const override {}
  double milliseconds_since(const TimingEvent& start) const override {
    const auto elapsed = time_ - dynamic_cast<const ClockEvent&>(start).time_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

private:
  std::chrono::steady_clock::time_point time_;
};

class GpuEvent final : public TimingEvent {
public:
  explicit GpuEvent(Device device) : context_(cuda::Context::of(device)) {}
  ~GpuEvent() override {
    if (handle_)
      context_.release(epoch_, [&](const cuda::Driver::Api& api) { api.cuEventDestroy(handle_); });
  }

  void record(const Stream& stream) override {
    const cuda::Current current(context_);
    if (!exists()) {
      SERRA_CUDA_CALL(current, cuEventCreate, &handle_, CU_EVENT_DEFAULT);
      epoch_ = context_.epoch();
    }
    SERRA_CUDA_CALL(current, cuEventRecord, handle_, static_cast<CUstream>(stream.native()));
  }
  bool ready() const override {
    if (!exists())
      return true;
    const cuda::Current current(context_);
    const CUresult status = current.api().cuEventQuery(handle_);
    if (status != CUDA_ERROR_NOT_READY)
      current.check(status, "cuEventQuery");
    return status == CUDA_SUCCESS;
  }
  void synchronize() const override {
    const cuda::Current current(context_);
    if (exists())
      SERRA_CUDA_CALL(current, cuEventSynchronize, handle_);
  }
  double milliseconds_since(const TimingEvent& start) const override {
    const auto& earlier = dynamic_cast<const GpuEvent&>(start);
    if (!exists() || !earlier.exists())
      fail<DeviceError>("{} was reset while a region was timed", to_string(context_.device()));
    const cuda::Current current(context_);
    float milliseconds = 0;
    SERRA_CUDA_CALL(current, cuEventElapsedTime, &milliseconds, earlier.handle_, handle_);
    return milliseconds;
  }

private:
  bool exists() const { return handle_ && epoch_ == context_.epoch(); }

  const cuda::Context& context_;
  std::uint64_t epoch_ = 0;
  CUevent handle_ = nullptr;
};

struct Region {
  Device device;
  std::unique_ptr<TimingEvent> start, stop;
  std::any context;
};

} // namespace

TimingEvent::~TimingEvent() = default;

std::unique_ptr<TimingEvent> make_timing_event(Device device) {
  if (device.is_cpu())
    return std::make_unique<ClockEvent>();
  return std::make_unique<GpuEvent>(device);
}

struct SeriesTimer::Impl {
  Region take(Device device) {
    const auto found = std::ranges::find(spare, device, &Region::device);
    if (found == spare.end())
      return {device, source(device), source(device), {}};
    std::iter_swap(found, spare.end() - 1);
    Region region = std::move(spare.back());
    spare.pop_back();
    return region;
  }

  /// The region leaves the queue first, so that nothing thrown can deliver it twice.
  void deliver_oldest() {
    Region& region = spare.emplace_back(std::move(finished.front()));
    finished.pop_front();
    const std::any context = std::exchange(region.context, {});
    if (!region.start->ready())
      fail("a timed region ended before it began: its two streams were not ordered");
    callback(context, region.stop->milliseconds_since(*region.start));
  }

  void deliver(bool waits) {
    if (deferred)
      std::rethrow_exception(std::exchange(deferred, nullptr));
    while (!finished.empty()) {
      if (waits)
        finished.front().stop->synchronize();
      else if (!finished.front().stop->ready())
        return;
      deliver_oldest();
    }
  }

  Callback callback;
  std::size_t capacity;
  EventSource source;
  /// Recursive, as a callback may ask the timer how much is pending.
  mutable std::recursive_mutex mutex;
  std::optional<Region> open;
  std::deque<Region> finished;
  std::vector<Region> spare;
  std::size_t dropped = 0;
  std::exception_ptr deferred;
};

SeriesTimer::SeriesTimer(Callback callback, std::size_t capacity, EventSource source)
    : impl_(std::make_unique<Impl>(std::move(callback), capacity, std::move(source))) {
  if (!impl_->callback || !impl_->source || capacity == 0)
    fail("a series timer needs a callback, an event source and room for one result");
}

SeriesTimer::~SeriesTimer() = default;

void SeriesTimer::start(const Stream& stream) {
  const std::scoped_lock lock(impl_->mutex);
  if (impl_->open)
    fail("the timer is already recording; regions cannot nest");
  if (stream.is_capturing())
    fail("a stream cannot be timed while it is being captured");
  poll();
  Region region = impl_->take(stream.device());
  region.start->record(stream);
  impl_->open = std::move(region);
}

void SeriesTimer::stop(std::any context, const Stream& stream) {
  const std::scoped_lock lock(impl_->mutex);
  std::optional<Region>& open = impl_->open;
  if (!open)
    fail("the timer is not recording, so it cannot stop");
  if (stream.device() != open->device)
    fail("a region that began on {} cannot end on {}", to_string(open->device),
         to_string(stream.device()));
  Region region = std::move(*open);
  open.reset();
  region.stop->record(stream);
  if (impl_->finished.size() < impl_->capacity) {
    region.context = std::move(context);
    impl_->finished.push_back(std::move(region));
  } else {
    impl_->spare.push_back(std::move(region));
    ++impl_->dropped;
  }
  poll();
}

SeriesTimer::Recording SeriesTimer::recording(std::any context, const Stream& stream) {
  return {*this, std::move(context), stream};
}

void SeriesTimer::poll() {
  const std::scoped_lock lock(impl_->mutex);
  impl_->deliver(/*waits=*/false);
}

void SeriesTimer::flush() {
  const std::scoped_lock lock(impl_->mutex);
  impl_->deliver(/*waits=*/true);
}

std::size_t SeriesTimer::pending() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->finished.size();
}

std::size_t SeriesTimer::dropped() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->dropped;
}

SeriesTimer::Recording::Recording(SeriesTimer& timer, std::any context, Stream stream)
    : timer_(timer), context_(std::move(context)), stream_(std::move(stream)) {
  timer.start(stream_);
}

SeriesTimer::Recording::~Recording() {
  try {
    timer_.stop(std::move(context_), stream_);
  } catch (...) {
    const std::scoped_lock lock(timer_.impl_->mutex);
    timer_.impl_->deferred = std::current_exception();
  }
}

} // namespace serra
