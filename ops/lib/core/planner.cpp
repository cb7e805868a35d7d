#include "ops/lib/core/planner.h"

#include "runtime/lib/layout.h"
#include "runtime/lib/offsets.h"

namespace serra::ops {
namespace {

using Rule = plan::Check::Kind;

constexpr bool is_index(DType dtype) {
  return dtype == DType::i32 || dtype == DType::i64;
}

/// In the order of Types.
constexpr auto type_sets = std::to_array<std::pair<std::string_view, bool (*)(DType)>>({
    {"f32, f16 or bf16", is_operator_float},
    {"i32 or i64", is_index},
    {"f32, f16, bf16, i32 or i64",
     [](DType dtype) { return is_operator_float(dtype) || is_index(dtype); }},
    {"f32, f16, bf16 or bool",
     [](DType dtype) { return is_operator_float(dtype) || dtype == DType::boolean; }},
});

/// (offsets): their last element.
const HostFunction last_element("last_offset", [](const HostCall& call) -> i64 {
  const plan::Integers offsets = call.integers(0);
  return offsets.size() > 0 ? offsets[offsets.size() - 1] : 0;
});

/// (tensor, integer).
const HostFunction fill_with("fill", [](const HostCall& call) -> i64 {
  fill(call.stream, call.tensor(0), static_cast<double>(call.number(1)));
  return 0;
});

void check_agree(Planner& p, const Series& a, const Series& b) {
  p.check(Rule::equal, {a, b}, {},
          {fmt::format("{} gives segment {{0}} a length of {{1}}, but {} gives it {{2}}",
                       a.array.name, b.array.name)});
}

} // namespace

Array Planner::input(const Array& tensor, std::optional<int> rank, Types types) {
  const auto& [names, test] = type_sets.at(static_cast<std::size_t>(types));
  add_input(tensor);
  require((rank ? tensor.shape.rank == *rank : tensor.shape.rank > 0) &&
              is_among(tensor.dtype, test),
          fmt::format("{} must be {} of rank {}{}, got {{}}", tensor.name, names, rank.value_or(1),
                      rank ? "" : " or more"),
          {tensor});
  return rank ? tensor.of_rank(*rank) : tensor;
}

Array Planner::input(const Array& tensor, const Expr& dtype, const Sizes& shape) {
  add_input(tensor);
  require(tensor.dtype == dtype && same(tensor.shape, shape), tensor.name + " must be {}{}, got {}",
          {as_dtype(dtype), shape, tensor});
  return shape.rank.is(std::ssize(shape.sizes)) ? tensor.of_rank(shape.rank.node().value) : tensor;
}

Array Planner::offsets(const Array& tensor, const Expr& rows) {
  add_input(tensor);
  require(tensor.shape.rank == 1 && tensor.size(0) > 0 && is_among(tensor.dtype, is_index),
          tensor.name + " must be i32 or i64 of shape [B + 1], but is {}", {tensor});
  Array declared = tensor.of_rank(1);
  check(Rule::offsets, {{declared}}, {rows}, offsets_messages(tensor.name));
  if (first_offsets_)
    require_same_shape(*first_offsets_, declared);
  else
    first_offsets_ = declared;
  return declared;
}

JaggedArray Planner::jagged(const Array& values, const Array& of, std::optional<int> rank,
                            Types types) {
  return {input(values, rank, types), offsets(of, values.size(0))};
}

void Planner::repeated_lengths(const Array& lengths, const Series& actual) {
  when(lengths.present, [&] {
    require_batch(input(lengths, 1, Types::integers));
    check_agree(*this, {lengths}, actual);
  });
}

void Planner::repeated_offsets(const Array& tensor, const Series& actual) {
  when(tensor.present, [&] { check_agree(*this, {offsets(tensor), Reading::lengths}, actual); });
}

Expr Planner::bound(std::string_view name) {
  require(number(name) >= 1, "the length bound must be at least 1, got {}", {number(name)});
  return number(name);
}

Expr Planner::count(std::string_view name) {
  require(number(name) >= 0, fmt::format("{} cannot be negative, got {{}}", name), {number(name)});
  return number(name);
}

void Planner::require_same_dtype(const Array& a, const Array& b) {
  require(a.dtype == b.dtype,
          fmt::format("{} and {} must have one dtype, got {{}} and {{}}", a.name, b.name), {a, b});
}

void Planner::require_same_shape(const Array& a, const Array& b) {
  require(same(a.shape, b.shape),
          fmt::format("{} and {} must have one shape, got {{}} and {{}}", a.name, b.name),
          {a.shape, b.shape});
}

void Planner::require_same_size(const Array& a, int a_axis, const Array& b, int b_axis) {
  require(same(a.size(a_axis), b.size(b_axis)),
          fmt::format("axis {} of {} and axis {} of {} must have one size, got {{}} and {{}}",
                      a_axis, a.name, b_axis, b.name),
          {a.shape, b.shape});
}

void Planner::require_batch(const Array& dense) {
  const Array& offsets = first_offsets_.value();
  require(same(dense.size(0), offsets.batch()),
          fmt::format("{} describes {{}} segments, but {} is {{}}", offsets.name, dense.name),
          {offsets.batch(), dense});
}

void Planner::check_squares(const Array& offsets) {
  check(Rule::squares, {{offsets, Reading::lengths}}, {},
        {offsets.name + " gives block {0} {1} elements, which is not a square"});
}

void Planner::check_blocks(const Array& offsets, const Series& rows, const Series& columns) {
  check(Rule::product, {{offsets, Reading::lengths}, rows, columns}, {},
        {offsets.name + " gives block {0} {1} elements, but it must be {2} by {3}"});
}

Array Planner::output(const Expr& dtype, const Sizes& shape, int position) {
  return add_result(position, position == 0 ? "the output" : "the second output", dtype, shape);
}

Expr Planner::given_rows() const {
  return select(given_result(0).present, given_result(0).size(0), INT64_MAX);
}

Expr Planner::last_offset(const Array& offsets) {
  const Array out = given_result(0);
  Expr last;
  when(!out.present, [&] { last = call(Host::Kind::measure, "last_offset", {offsets}); });
  return select(out.present, out.size(0), last);
}

Array Planner::gradient(int position, const std::string& of, const Expr& dtype,
                        const Sizes& shape) {
  Array result;
  when(wants(position),
       [&] { result = add_result(position, "the gradient of " + of, dtype, shape); });
  return result;
}

void Planner::filling(const Array& out, const std::function<void()>& body) {
  when(out.present,
       [&] { when_needed(out.shape.count() > 0 || (has_checks() && !is_cpu()), body); });
}

const Routine& define_routine(std::string name, std::vector<std::string> parameters,
                              std::function<void(Planner&)> body) {
  return Routine::define(std::move(name),
                         [parameters = std::move(parameters), body = std::move(body)] {
                           Planner planner(parameters);
                           body(planner);
                           return std::move(planner).finish();
                         });
}

} // namespace serra::ops
