// Seeded calls of the jagged operators other than attention, with what they must give.
#pragma once

#include "serra/ops/registry.h"
#include "tests/ops/reference.h"

namespace serra::test {

/// The sizes of a call. Each operator uses those that it has.
struct Sizes {
  Lengths lengths;
  i64 bound = 1;
  /// D and T.
  i64 width = 5, other_width = 7;
  /// Rows or elements past the last offset.
  i64 spare = 0;
  DType dtype = DType::f32;
  DType offsets = DType::i64;
  /// For the operators that have such a flag.
  bool transpose = false, allow_tf32 = false;
};

/// A call in host memory, and its float64 results.
struct Problem {
  std::string op;
  std::map<std::string, Argument> arguments;
  Tensor upstream;
  /// Outputs under "out.0" and "out.1", and gradients under the names of their arguments.
  std::map<std::string, Values> expected;

  Tensor tensor(const std::string& name) const { return std::get<Tensor>(arguments.at(name)); }
};

/// The operators that `make_problem` knows.
std::vector<std::string> problem_names();
Problem make_problem(const std::string& op, const Sizes& sizes);

} // namespace serra::test
