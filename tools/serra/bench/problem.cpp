#include "tools/serra/bench/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace serra::cli {
namespace {

using Vector = std::vector<double>;

constexpr std::uint64_t input_seed = 2;

const char* text_of(bool value) {
  return value ? "true" : "false";
}

Vector row_of(const TensorFile& file, const std::string& argument, std::int64_t row) {
  return file.tensors.at("in." + argument).select(0, row).to_doubles();
}

void add_scaled(Vector& sum, double weight, const Vector& term) {
  for (std::size_t column = 0; column < sum.size(); ++column)
    sum[column] += weight * term[column];
}

Problem attention(const Workload& workload, DType dtype, bool allow_tf32) {
  Problem problem;
  Random random(input_seed);
  for (const char* name : {"in.q_weights", "in.k_weights", "in.v_weights"})
    problem.file.tensors[name] = random.tensor(dtype, {workload.rows(), workload.width});
  problem.file.tensors["in.offsets"] = Tensor::from_vector(Device::cpu(), workload.offsets);
  problem.file.metadata = {{"op", "sll_jagged_flash_attention_basic"},
                           {"max_seq_len", std::to_string(workload.max_length)},
                           {"allow_tf32", text_of(allow_tf32)}};
  for (std::int64_t segment = 0; segment < workload.segments(); ++segment) {
    const std::int64_t length = workload.offsets[segment + 1] - workload.offsets[segment];
    problem.work += static_cast<double>(4 * workload.width * length * length);
  }
  return problem;
}

// Inputs lie in [-1, 1], so in float64 neither reference needs to subtract a maximum.
Vector attention_row(const Workload& workload, const TensorFile& file, std::int64_t row) {
  const Vector query = row_of(file, "q_weights", row);
  const auto [begin, end] = workload.segment_of(row);
  Vector result(workload.width);
  double total = 0;
  for (std::int64_t other = begin; other < end; ++other) {
    const Vector key = row_of(file, "k_weights", other);
    const double weight =
        std::exp(std::inner_product(query.begin(), query.end(), key.begin(), 0.0));
    add_scaled(result, weight, row_of(file, "v_weights", other));
    total += weight;
  }
  for (double& value : result)
    value /= total * static_cast<double>(workload.max_length);
  return result;
}

Problem softmax(const Workload& workload, DType dtype, bool) {
  const Tensor x = Random(input_seed).tensor(dtype, {workload.rows(), workload.width});
  return {{{{"in.x", x}, {"in.x_offsets", Tensor::from_vector(Device::cpu(), workload.offsets)}},
           {{"op", "sll_jagged_softmax"}, {"max_seq_len", std::to_string(workload.max_length)}}},
          static_cast<double>(2 * x.numel() * size_of(dtype))};
}

Vector softmax_row(const Workload& workload, const TensorFile& file, std::int64_t row) {
  const auto weights = [&](std::int64_t index) {
    Vector values = row_of(file, "x", index);
    std::ranges::transform(values, values.begin(), [](double value) { return std::exp(value); });
    return values;
  };
  const auto [begin, end] = workload.segment_of(row);
  Vector totals(workload.width);
  for (std::int64_t other = begin; other < end; ++other)
    add_scaled(totals, 1, weights(other));
  std::ranges::transform(weights(row), totals, totals.begin(), std::divides());
  return totals;
}

Problem matmul(const Workload& workload, DType dtype, bool allow_tf32) {
  const std::int64_t side = workload.width;
  Random random(input_seed);
  return {
      {{{"in.a", random.tensor(dtype, {side, side})}, {"in.b", random.tensor(dtype, {side, side})}},
       {{"op", "matmul"}, {"allow_tf32", text_of(allow_tf32)}}},
      static_cast<double>(2 * side * side * side)};
}

Vector matmul_row(const Workload& workload, const TensorFile& file, std::int64_t row) {
  const Vector left = row_of(file, "a", row);
  Vector result(workload.width);
  for (std::int64_t inner = 0; inner < workload.width; ++inner)
    add_scaled(result, left[inner], row_of(file, "b", inner));
  return result;
}

} // namespace

std::span<const Benchmark> benchmarks() {
  static constexpr Benchmark all[] = {
      {"attention", false, Workload::jagged_names, attention, attention_row},
      {"softmax", true, Workload::jagged_names, softmax, softmax_row},
      {"matmul", false, Workload::dense_names, matmul, matmul_row},
  };
  return all;
}

std::vector<std::int64_t> rows_to_check(const Workload& workload) {
  std::int64_t longest = 0;
  const auto length = [&](std::int64_t segment) {
    return workload.offsets[segment + 1] - workload.offsets[segment];
  };
  for (std::int64_t segment = 1; segment < workload.segments(); ++segment)
    if (length(segment) > length(longest))
      longest = segment;
  std::set<std::int64_t> rows{0, workload.rows() - 1, workload.offsets[longest],
                              workload.offsets[longest + 1] - 1};

  // A row's reference reads its whole segment.
  constexpr std::int64_t elements_to_read = 1 << 26;
  const std::int64_t count =
      std::clamp<std::int64_t>(elements_to_read / (length(longest) * workload.width), 4, 1024);
  Random random(3);
  for (std::int64_t index = 0; index < count; ++index)
    rows.insert(random.between(0, workload.rows() - 1));
  return {rows.begin(), rows.end()};
}

} // namespace serra::cli
