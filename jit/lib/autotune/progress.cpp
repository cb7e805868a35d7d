#include "jit/lib/autotune/progress.h"

#include "jit/lib/settings.h"

#include <fmt/core.h>

namespace serra::jit {

void Progress::begin(std::string_view stage, std::size_t total) {
  stage_ = stage;
  done_ = 0;
  total_ = static_cast<int>(total);
}

void Progress::step() {
  constexpr double seconds_between_lines = 2;
  const std::lock_guard lock(mutex_);
  const TuningProgress now{subject_, stage_, ++done_, total_, milliseconds_since(start_) / 1e3};
  if (const auto observer = settings().tuning_observer) {
    observer(now);
  } else if (now.seconds - last_line_ >= seconds_between_lines) {
    last_line_ = now.seconds;
    const std::string line = fmt::format("serra: tuning {}: {} {} of {}, after {:.0f} s\n",
                                         subject_, stage_, done_, total_, now.seconds);
    std::fputs(line.c_str(), stderr);
  }
}

} // namespace serra::jit
