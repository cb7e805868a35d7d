// Runs a Problem on a device through the registry.
#pragma once

#include "tests/ops/problems.h"

namespace serra::test {

/// How the values of a call, and its outputs, lie in memory.
enum class Layout : std::uint8_t {
  contiguous,
  /// Every other element of a buffer, starting at its second.
  strided,
  /// With the first and last axes swapped.
  transposed,
};

/// A problem's tensors on a device, and poisoned outputs.
struct Attempt {
  Attempt(const Stream& stream, const Problem& problem, Layout layout = Layout::contiguous);

  void validate() const { op.validate(stream, arguments); }
  void forward() const { op.forward(stream, arguments, results); }
  /// Both passes. Gives what they wrote, named as `Problem::expected` is.
  std::map<std::string, Values> run() const;

  Stream stream;
  const Operator& op;
  Arguments arguments;
  Tensor upstream;
  Results results;
  Gradients gradients;
};

/// Checks every output and gradient of a new problem against float64, and that zeros are exact.
void check_problem(const Stream& stream, const std::string& op, const Sizes& sizes,
                   Layout layout = Layout::contiguous);

} // namespace serra::test
