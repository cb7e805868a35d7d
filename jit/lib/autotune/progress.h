// Tells the observer of autotune.h how far one tuning has come.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

namespace serra::jit {

class Progress {
public:
  explicit Progress(std::string subject) : subject_(std::move(subject)) {}

  void begin(std::string_view stage, std::size_t total);
  /// Any thread may call it.
  void step();

private:
  std::string subject_;
  std::string_view stage_;
  int done_ = 0, total_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double last_line_ = 0;
  std::mutex mutex_;
};

} // namespace serra::jit
