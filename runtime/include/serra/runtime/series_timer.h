// Times a series of regions of a stream without ever blocking the host.
#pragma once

#include "serra/runtime/stream.h"

#include <any>
#include <functional>

namespace serra {

/// A point in a stream that can be recorded again and again.
class SERRA_API TimingEvent {
public:
  virtual ~TimingEvent();
  virtual void record(const Stream& stream) = 0;
  /// Never blocks.
  virtual bool ready() const = 0;
  virtual void synchronize() const = 0;
  /// Both are ready, and come from one source.
  virtual double milliseconds_since(const TimingEvent& start) const = 0;
};

/// A CUDA event, or on the CPU a reading of the monotonic clock that is ready at once.
SERRA_API std::unique_ptr<TimingEvent> make_timing_event(Device device);

/// Each region's time goes to the callback once, in the order of `stop`, during a later call to the
/// timer or during that `stop`. Regions cannot nest or overlap. A refused call throws ArgumentError
/// and changes nothing. Any thread may call, and the callback runs under the timer's lock. Results
/// that are pending when the timer is destroyed are lost, so `flush` first.
class SERRA_API SeriesTimer {
public:
  using Callback = std::function<void(const std::any& context, double milliseconds)>;
  using EventSource = std::function<std::unique_ptr<TimingEvent>(Device)>;

  /// Stops its region as it is destroyed, also by an exception. It never throws from there: an
  /// error is kept for the timer's next `start`, `poll` or `flush`.
  class SERRA_API Recording {
  public:
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();

  private:
    friend class SeriesTimer;
    Recording(SeriesTimer& timer, std::any context, Stream stream);

    SeriesTimer& timer_;
    std::any context_;
    Stream stream_;
  };

  /// A region that ends while `capacity` results are pending is dropped, and counted.
  explicit SeriesTimer(Callback callback, std::size_t capacity = 4096,
                       EventSource source = make_timing_event);
  ~SeriesTimer();

  /// Polls, and then opens a region.
  void start(const Stream& stream);
  /// Closes the region, on a stream of the same device, and then polls.
  void stop(std::any context, const Stream& stream);
  [[nodiscard]] Recording recording(std::any context, const Stream& stream);

  /// Delivers results up to the first that is not ready. One that ended before it began, which
  /// takes two streams, is discarded with an error.
  void poll();
  /// Waits for every stopped region, and delivers it.
  void flush();

  std::size_t pending() const;
  std::size_t dropped() const;

private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

} // namespace serra
