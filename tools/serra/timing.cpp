#include "tools/serra/timing.h"

#include <algorithm>

namespace serra::cli {

std::vector<double> time_calls(const Stream& stream, int count, const std::function<void()>& call) {
  // A GPU's calls are queued back to back, so that it does not idle while the host launches.
  const auto mark = [&] {
    if (stream.device().kind() != DeviceKind::sim)
      return stream.record();
    stream.synchronize();
    return Stream(Device::cpu()).record();
  };
  std::vector<Event> marks{mark()};
  for (int index = 0; index < count; ++index) {
    call();
    marks.push_back(mark());
  }
  std::vector<double> times(count);
  for (int index = 0; index < count; ++index)
    times[index] = marks[index + 1].milliseconds_since(marks[index]);
  return times;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

} // namespace serra::cli
