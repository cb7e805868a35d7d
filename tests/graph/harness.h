// A graph under test with its tensors, and arrays of float64 to check it against.
#pragma once

#include "serra/graph/compile.h"
#include "serra/graph/ops.h"
#include "tests/support/devices.h"
#include "tests/support/tensors.h"

#include <functional>

namespace serra::test {

using namespace graph;

inline constexpr DType F32 = DType::f32, F16 = DType::f16, BF16 = DType::bf16;

/// Row-major.
struct Doubles {
  using Index = std::vector<i64>;

  Doubles(const Tensor& tensor) : shape(tensor.shape()), values(download(tensor)) {}
  Doubles(const Dims& shape, const std::function<double(const Index&)>& element);

  /// Aligns the last axes, and repeats along those of size 1.
  double operator[](const Index& index) const;

  Dims shape;
  Values values;
};

/// Σ over k < depth of term(k).
double sum_of(i64 depth, const std::function<double(i64)>& term);

/// Makes seeded values for a graph's inputs and weights as they are declared.
class Harness {
public:
  explicit Harness(std::uint64_t seed = 0) : seed_(seed) {}

  /// A dimension that has `value` in the run.
  Size dimension(const std::string& name, i64 min, i64 max, i64 value,
                 const std::vector<i64>& hints = {});
  Value input(DType dtype, const Sizes& shape, double low = -1, double high = 1);
  Value input(const Tensor& values, const Sizes& shape = {});
  Value weight(DType dtype, const Sizes& shape, double low = -1, double high = 1);
  /// With dimensions B and S, and `spare` rows past the last offset.
  JaggedValue jagged(DType dtype, i64 width, const std::vector<i64>& lengths, i64 spare = 0);
  /// Named y0, y1 and so on.
  void output(const Value& value);

  /// The values of the n-th input, or weight, that was declared.
  Doubles input_values(int n) const { return inputs.at("x" + std::to_string(n)); }
  Doubles weight_values(int n) const { return weights.at("w" + std::to_string(n)); }
  NamedTensors inputs_on(const Stream& stream) const;

  /// Runs it once, with an arena and outputs that start as NaN.
  std::vector<Tensor> run(const Stream& stream, const CompileOptions& options = {});
  /// Checks the optimised outputs, in order, each within the tolerance of its dtype.
  void check(const Stream& stream, const std::vector<Doubles>& expected);
  /// The optimised graph's text.
  std::string optimized(Device device) const { return optimize(graph, device).text(); }

  Graph graph;
  NamedTensors inputs, weights;
  /// Of the last run.
  Report report;

private:
  Dims evaluate(const Sizes& shape) const;

  std::uint64_t seed_;
  std::map<std::string, i64> values_;
  int outputs_ = 0;
};

int occurrences(std::string_view text, std::string_view part);

} // namespace serra::test

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and adjacent literals.
/// As DEVICE_TEST_CASE without the simulated sm_90a, for what is the same there as on sm_80.
#define PORTABLE_TEST_CASE(name, tags) SERRA_CASES(SERRA_ON_KINDS, SERRA_BODY(__LINE__), name, tags)
#define SERRA_ON_KINDS(body, name, tags)                                                           \
  SERRA_ON(cpu(), body, name " (cpu)", tags "[cpu]")                                               \
  SERRA_ON(sim(0), body, name " (sm_80)", tags "[sim][sm_80]")                                     \
  SERRA_ON(cuda(), body, name " (cuda)", "[.][cuda]")
// NOLINTEND(bugprone-macro-parentheses)
