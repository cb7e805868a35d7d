// The reporter of the whole process, which hears of kernel launches, compiles, graph runs, and
// embeddings that have no reporter of their own.
#pragma once

#include "serra/runtime/reporter.h"
#include "serra/runtime/stream.h"

namespace serra {

/// Replaces the reporter; null, the default, turns monitoring off. Steps start again from 0. It
/// first does a `flush_reports`.
SERRA_API void set_reporter(std::shared_ptr<StatsReporter> reporter);
SERRA_API std::shared_ptr<StatsReporter> reporter();

/// Delivers the times of the GPU work that has finished. Never blocks.
SERRA_API void poll_reports();
/// Waits for all the work that is being timed, delivers its times, and flushes the reporter.
SERRA_API void flush_reports();

} // namespace serra
