// Streams and events.

#include "runtime/sim/driver/state.h"

using namespace serra::sim;

namespace {

/// The end of a stream. For the default stream, that follows the work of the blocking ones.
Marker end_of(Stream& stream) {
  stream.submit({});
  return stream.end();
}

/// Reports unfinished work once, and then does it, so that a loop which polls comes to an end.
void poll(const Marker& marker) {
  if (marker.reached())
    return;
  marker.wait();
  fail(CUDA_ERROR_NOT_READY, "the work has not finished");
}

Event& event_of(State& s, CUevent handle) {
  Event& event = *s.events.at(handle);
  event.context->check();
  return event;
}

} // namespace

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return guarded([&](State& s) {
    Context& context = s.current();
    require(handle && flags <= CU_STREAM_NON_BLOCKING, "the handle is null, or a flag is unknown");
    *handle = s.streams.add(context.streams.emplace_back(std::make_shared<Stream>(context, flags)));
  });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int) {
  return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  return guarded([&](State& s) {
    const std::shared_ptr<Stream> stream = s.streams.at(handle);
    stream->drain();
    std::erase(stream->context().streams, stream);
    s.streams.remove(handle);
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return guarded([&](State& s) { deref(flags) = s.stream(handle).flags(); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return guarded(
      [&](State& s) { deref(context) = reinterpret_cast<CUcontext>(&s.stream(handle).context()); });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return guarded([&](State& s) {
    s.stream(handle);
    deref(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    end_of(stream).wait();
    stream.context().check();
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return guarded([&](State& s) { poll(s.stream(handle).end()); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return guarded([&](State& s) {
    require(flags == CU_EVENT_WAIT_DEFAULT, "a flag is unknown");
    s.stream(stream).submit({.after = {s.events.at(event)->marker}});
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return guarded([&](State& s) {
    require(function, "the function is null");
    s.stream(stream).submit({[=] { function(data); }});
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return guarded([&](State& s) {
    require(handle && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
            "the handle is null, or a flag is unknown");
    *handle = s.events.add(std::make_shared<Event>(Event{&s.current(), flags}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return guarded([&](State& s) {
    s.events.at(handle);
    s.events.remove(handle);
  });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return guarded([&](State& s) {
    Event& event = event_of(s, event_handle);
    Stream& stream = s.stream(stream_handle);
    if (event.context != &stream.context())
      fail(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
    event.time = std::make_shared<std::chrono::steady_clock::time_point>();
    stream.submit({[time = event.time] { *time = std::chrono::steady_clock::now(); }});
    event.marker = stream.end();
  });
}

CUresult cuEventQuery(CUevent handle) {
  return guarded([&](State& s) { poll(event_of(s, handle).marker); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return guarded([&](State& s) {
    event_of(s, handle).marker.wait();
    event_of(s, handle);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return guarded([&](State& s) {
    const Event& start = event_of(s, start_handle);
    const Event& end = event_of(s, end_handle);
    if (!start.time || !end.time || ((start.flags | end.flags) & CU_EVENT_DISABLE_TIMING))
      fail(CUDA_ERROR_INVALID_HANDLE, "an event has not been recorded, or does not keep time");
    poll(end.marker);
    poll(start.marker);
    deref(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}
