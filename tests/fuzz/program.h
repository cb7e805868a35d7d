// A random tile program, whose every step can be traced into a kernel or evaluated directly.
#pragma once

#include "serra/serra.h"
#include "tests/fuzz/array.h"

namespace serra::fuzz {

/// The variables and tensors of one program of the grid, in a kernel.
struct Traced {
  std::vector<Tile> values;
  std::vector<View> views;
};

/// The same in the reference evaluator.
struct Evaluated {
  std::vector<Array> values;
  std::vector<Memory>& memory;
  i64 program;
  bool exited = false;
};

struct Step {
  std::function<void(Traced&)> trace;
  std::function<void(Evaluated&)> evaluate;
};

struct Block {
  void trace(Traced& state) const;
  void evaluate(Evaluated& state) const;

  std::vector<Step> steps;
};

struct Program {
  /// A seed gives the same program in every run.
  static Program generate(std::uint64_t seed);

  /// Takes a vector of tensors: one for each of `memory`.
  Kernel kernel() const;

  /// Allocations on the stream's device, and the views into them that the kernel takes.
  struct Tensors {
    std::vector<Tensor> storage, views;
  };
  Tensors upload(const Stream& stream) const;

  /// The memory after the whole grid has run.
  std::vector<Memory> evaluate() const;

  /// Runs `kernel`, and describes the first difference from `expected`; empty if there is none.
  std::string compare(const Kernel& kernel, Device device,
                      const std::vector<Memory>& expected) const;

  Block body;
  int variables = 0;
  std::vector<Memory> memory;
  i64 programs = 1;
  LaunchOptions options;
};

} // namespace serra::fuzz
