// compiler/checked_kernel.cpp finds the same faults on a GPU, with the same numbers.

#include "jit/lib/plan/checks.h"

#include "runtime/cpu/launch.h"
#include "runtime/cuda/error_word.h"
#include "runtime/lib/layout.h"
#include "runtime/lib/offsets.h"
#include "support/fail.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace serra::plan {
namespace {

using Reading = Check::Reading;

i64 side_of(i64 count) {
  return std::llround(std::sqrt(static_cast<double>(std::max<i64>(count, 0))));
}

bool is_product(i64 count, i64 rows, i64 columns) {
  i64 product = 0;
  return !__builtin_mul_overflow(rows, columns, &product) && product == count;
}

i64 read(const Integers& vector, Reading reading, i64 at) {
  if (reading == Reading::elements)
    return vector[at];
  const i64 length = vector.length(at);
  return reading == Reading::lengths ? length
         : reading == Reading::sides ? side_of(length)
                                     : std::max<i64>(length - 1, 0);
}

/// Whether a vector surely passes a check of `within` or `total`. With no early exit, this runs in
/// vectors.
bool passes_quickly(const Integers& vector, Check::Kind kind, i64 limit) {
  std::atomic<std::uint64_t> bits = 0, sum = 0;
  const std::uint64_t last =
      kind == Check::Kind::within ? static_cast<std::uint64_t>(limit) - 1 : 0;
  cpu::for_each_piece(vector.size(), [&](i64 begin, i64 end) {
    vector.visit([&](const auto& element) {
      std::uint64_t all = 0, margins = 0, total = 0;
      for (i64 at = begin; at < end; ++at) {
        const auto value = static_cast<std::uint64_t>(element(at));
        all |= value;
        margins |= last - value;
        total += value;
      }
      bits |= kind == Check::Kind::within ? all | margins : all;
      sum += total;
    });
  });
  if (kind == Check::Kind::within)
    return limit > 0 && bits <= INT64_MAX;
  return bits <= INT32_MAX && vector.size() <= INT32_MAX && std::cmp_less_equal(sum.load(), limit);
}

std::optional<Fault> first_fault(const Stream& stream, const Check& check,
                                 std::span<const Tensor* const> tensors,
                                 std::span<const i64> limits) {
  if (check.kind == Check::Kind::offsets)
    return find_bad_offset(stream, *tensors[0], limits[0]);
  std::array<Integers, 3> vectors;
  i64 count = INT64_MAX, total = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    vectors[i] = {stream, *tensors[i]};
    count = std::min(count, vectors[i].size() - (check.series[i].reading != Reading::elements));
  }
  if ((check.kind == Check::Kind::within || check.kind == Check::Kind::total) &&
      check.series[0].reading == Reading::elements &&
      passes_quickly(vectors[0], check.kind, limits[0]))
    return std::nullopt;
  for (i64 at = 0; at < count; ++at) {
    const auto series = [&](int i) { return read(vectors[i], check.series[i].reading, at); };
    const i64 value = series(0);
    switch (check.kind) {
    case Check::Kind::squares:
      if (!is_product(value, side_of(value), side_of(value)))
        return Fault{0, {at, value}};
      break;
    case Check::Kind::product:
      if (!is_product(value, series(1), series(2)))
        return Fault{0, {at, value, series(1), series(2)}};
      break;
    case Check::Kind::equal:
      if (value != series(1))
        return Fault{0, {at, value, series(1)}};
      break;
    case Check::Kind::fit:
      if (std::min(value, limits[0]) > limits[1])
        return Fault{0, {at, std::min(value, limits[0])}};
      break;
    case Check::Kind::within:
      if (value < 0 || value >= limits[0])
        return Fault{0, {at, value, limits[0]}};
      break;
    default:
      if (value < 0 || value > limits[0] - total)
        return Fault{value < 0 ? 0 : limits[0] <= INT32_MAX ? 1 : 2, {at, value}};
      total += value;
    }
  }
  return std::nullopt;
}

} // namespace

Integers::Integers(const Stream& stream, const Tensor& vector)
    : data_(vector.data()), size_(vector.numel()), wide_(vector.dtype() == DType::i64) {
  if (vector.rank() != 1 || (!wide_ && vector.dtype() != DType::i32))
    fail("expected a vector of i32 or i64, got {}", to_string(vector));
  if (vector.device().is_cpu()) {
    stride_ = vector.stride(0);
    return;
  }
  const Tensor host = host_copy(stream, vector);
  copy_ = host.buffer();
  data_ = host.data();
}

std::optional<std::string> find_fault(const Stream& stream, const Check& check,
                                      std::span<const Tensor* const> vectors,
                                      std::span<const i64> limits) {
  const std::optional<Fault> fault = first_fault(stream, check, vectors, limits);
  return fault ? std::optional(fault->describe(check.messages)) : std::nullopt;
}

DeviceChecks::DeviceChecks(const Plan& plan, std::size_t launch,
                           std::vector<std::string>& messages) {
  for (const Step& step : std::span(plan.steps).first(launch)) {
    const auto* check = std::get_if<Check>(&step.action);
    if (!check)
      continue;
    Rule& rule = rules.emplace_back(check->kind);
    rule.first_message = static_cast<int>(messages.size());
    for (const auto& [view, reading] : check->series) {
      if (std::ranges::count(vectors, view) == 0)
        vectors.push_back(view);
      rule.series.emplace_back(std::ranges::find(vectors, view) - vectors.begin(), reading);
    }
    messages.insert(messages.end(), check->messages.begin(), check->messages.end());
    steps.push_back(&step);
  }
  if (rules.empty() || rules.size() > 63)
    fail("a launch makes 1 to 63 checks, got {}", rules.size());

  std::vector<bool> grows;
  grows.reserve(plan.nodes.size());
  for (const Node& node : plan.nodes)
    grows.push_back((node.op == Op::size && Slot(node.operands[0]) == plan[vectors[0]].slot) ||
                    std::any_of(node.operands.begin(), node.operands.begin() + arity(node.op),
                                [&](int operand) -> bool { return grows[operand]; }));
  for (int at = 2; at >= 0; --at)
    if (grows[static_cast<std::size_t>(std::get<Launch>(plan.steps[launch].action).grid.at(at))])
      axis = at;
}

} // namespace serra::plan
