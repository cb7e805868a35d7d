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

/// An event that the host is to wait for, or ask after.
Event& host_event(State& s, CUevent handle) {
  Event& event = event_of(s, handle);
  if (event.capture)
    event.capture->reject(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  check_unsafe_call("waiting for an event");
  return event;
}

/// Makes `stream` a member of the event's capture.
void wait_in_capture(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  if (capture.closed)
    fail(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture that has ended");
  capture.check();
  if (stream.is_legacy())
    capture.reject(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream cannot join a capture");
  if (stream.capture && stream.capture != event.capture)
    stream.capture->reject(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
  stream.capture = event.capture;
  NodeClock& clock = capture.members[&stream];
  for (const auto& [source, count] : event.clock)
    clock[source] = std::max(clock[source], count);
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
    if (const std::shared_ptr<Capture> capture = stream->capture) {
      if (capture->origin == stream.get())
        capture->close();
      else
        capture->departed.push_back(stream);
    }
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

CUresult cuStreamSynchronize(CUstream handle) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    check_host_wait(stream);
    end_of(stream).wait();
    stream.context().check();
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return guarded([&](State& s) {
    check_host_wait(s.stream(handle));
    poll(s.stream(handle).end());
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return guarded([&](State& s) {
    require(flags == CU_EVENT_WAIT_DEFAULT, "a flag is unknown");
    Stream& stream = s.stream(stream_handle);
    const Event& event = *s.events.at(event_handle);
    if (event.capture)
      wait_in_capture(stream, event);
    else if (!stream.capture)
      stream.submit({.after = {event.marker}});
    else if (event.marker.stream)
      stream.capture->reject(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                             "captured work cannot wait for work outside its capture");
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
    if ((event.capture = stream.capture)) {
      stream.capture->check();
      event.clock = stream.capture->members[&stream];
      return;
    }
    event.time = std::make_shared<std::chrono::steady_clock::time_point>();
    stream.submit({[time = event.time] { *time = std::chrono::steady_clock::now(); }});
    event.marker = stream.end();
  });
}

CUresult cuEventQuery(CUevent handle) {
  return guarded([&](State& s) { poll(host_event(s, handle).marker); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return guarded([&](State& s) {
    host_event(s, handle).marker.wait();
    event_of(s, handle);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return guarded([&](State& s) {
    const Event& start = host_event(s, start_handle);
    const Event& end = host_event(s, end_handle);
    if (!start.time || !end.time || ((start.flags | end.flags) & CU_EVENT_DISABLE_TIMING))
      fail(CUDA_ERROR_INVALID_HANDLE, "an event has not been recorded, or does not keep time");
    poll(end.marker);
    poll(start.marker);
    deref(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}
