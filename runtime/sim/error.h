// The one exception that the simulator throws, which the API boundary turns into a status.
#pragma once

#include <cuda.h>
#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace serra::sim {

class Error : public std::runtime_error {
public:
  Error(CUresult status, const std::string& text) : std::runtime_error(text), status_(status) {}
  CUresult status() const { return status_; }

private:
  CUresult status_;
};

template <class... Args>
[[noreturn]] void fail(CUresult status, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses a module because of what stands on one line of its text.
template <class... Args>
[[noreturn]] void reject_line(unsigned line, fmt::format_string<Args...> format, Args&&... args) {
  fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: {}", line,
       fmt::format(format, std::forward<Args>(args)...));
}

} // namespace serra::sim
