// Times work on a stream.
#pragma once

#include "serra/runtime/stream.h"

#include <functional>
#include <vector>

namespace serra::cli {

/// The milliseconds that each of `count` calls takes, by events on a GPU. The simulator has no
/// clock of its own, so there they are the time that simulating takes.
std::vector<double> time_calls(const Stream& stream, int count, const std::function<void()>& call);

/// Of at least one value.
double median(std::vector<double> values);

} // namespace serra::cli
