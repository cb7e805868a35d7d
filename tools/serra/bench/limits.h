// The most that the hardware can do, measured beside each benchmark.
#pragma once

#include "serra/runtime/stream.h"

namespace serra::cli {

/// FLOP a second of f32 multiply-adds in registers, on cpu_threads() threads.
double measure_fma_peak();

/// The share of their time that cpu_threads() busy threads get to run: 1 on an idle machine.
double measure_core_share();

/// Bytes read and written a second by a copy that moves `bytes` in all, half of them each way.
double measure_copy_bandwidth(const Stream& stream, std::size_t bytes);

} // namespace serra::cli
