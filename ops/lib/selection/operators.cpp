// The plans of the operators that select rows, whole segments, or blocks of columns.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/sort.h"
#include "ops/lib/padding/moves.h"

namespace serra {
namespace {

using namespace ops;
using Rule = plan::Check::Kind;

constexpr int vector_tile = 256;
const plan::Options unchecked{.checks = false};

/// (lengths, indices, and perhaps how many lengths an index takes), checked: how many rows they
/// select.
const HostFunction selected_rows("selected_rows", [](const HostCall& call) -> i64 {
  const plan::Integers lengths = call.integers(0), indices = call.integers(1);
  const i64 group = call.arguments.size() > 2 ? call.number(2) : 1;
  i64 rows = 0;
  lengths.visit([&](const auto& length) {
    for (i64 at = 0; at < indices.size(); ++at) {
      i64 own = 0;
      for (i64 first = indices[at] * group, next = 0; next < group; ++next)
        own += length(first + next);
      rows = plan::apply(plan::Op::add, rows, own);
    }
  });
  return rows;
});

void copy_rows(Planner& p, const Array& out, const Array& x, const Array& indices, bool checks) {
  const auto [rows, columns] = row_tiles(out.size(1));
  const Expr is_long = is_cpu() && out.size(1) >= 16;
  p.when(is_long, [&] {
    p.launch("select_long_rows", {ceil_div(out.size(0), 8)}, {x, indices, out, 8, min(columns, 64)},
             unchecked);
  });
  p.when(!is_long, [&] {
    p.launch("select_rows", {ceil_div(out.size(0), rows), ceil_div(out.size(1), columns)},
             {x, indices, out, rows, columns}, {.checks = checks});
  });
}

/// Gives the sorted items of `list_uses`, and their shift.
std::pair<Array, Expr> sort_uses(Planner& p, const Array& indices, const Expr& choices,
                                 bool checks) {
  const Expr& count = indices.size(0);
  const Expr shift = bit_width(count), bits = bit_width(choices);
  p.require(count <= INT32_MAX && shift + bits < 63, "{} indices are too many for {} choices",
            {count, choices});
  const Array space = sorting_space(p, count);
  p.launch("list_uses", {ceil_div(count, vector_tile)},
           {indices, space.select(0, 0), shift, vector_tile}, {.checks = checks});
  return {sort_items(p, space, shift, bits), shift};
}

/// What both passes do with their arguments. Each index takes `group` lengths.
struct Selection {
  Selection(Planner& p, const char* name, const Expr& group)
      : p(p), values(p.input(p["values"], {}, Types::numbers)),
        lengths(p.input(p["lengths"], 1, Types::integers)),
        indices(p.input(p[name], 1, Types::integers)), group(group) {
    p.require(lengths.size(0) % group == 0, "{} lengths are no whole number of batches of {}",
              {lengths.size(0), group});
    check_total(lengths, values.size(0), "a length cannot be negative, but lengths[{0}] is {1}",
                "the sum up to lengths[{0}] is more than the rows of the values");
    p.check(Rule::within, {{indices}}, {lengths.size(0) / group},
            {indices.name + "[{0}] is {1}, but there are {2} " +
             (group.is(1) ? "segments" : "features")});
  }

  /// Offsets have the dtype of their lengths, and so may count fewer rows than there are.
  void check_total(const Array& all, const Expr& rows, const char* negative,
                   const char* excessive) const {
    p.check(Rule::total, {{all}}, {select(all.dtype == DType::i32, min(rows, INT32_MAX), rows)},
            {negative, excessive, excessive});
  }

  void select_lengths(const Array& out) const {
    const auto grouped = [&](const Array& all) {
      return all.strided({all.size(0) / group, group}, {group * all.stride(0), all.stride(0)});
    };
    copy_rows(p, grouped(out), grouped(lengths), indices, false);
  }

  /// The values and the array of the selected rows, each with its offsets.
  std::array<JaggedArray, 2> divide(const Array& all, const Array& selected) const {
    const Array chosen = p.scratch(lengths.dtype, {indices.size(0) * group});
    select_lengths(chosen);
    if (group.is(1))
      check_total(chosen, selected.size(0), "the length that indices[{0}] selects is {1}",
                  "the segments up to indices[{0}] have more rows than the output");
    else
      check_total(chosen, selected.size(0), "permuted length {0} is {1}",
                  "the sum up to permuted length {0} is more than the rows of the output");
    const auto with_offsets = [&](const Array& rows, const Array& of, bool checks) {
      return JaggedArray{flatten_from(p, rows, 1),
                         offsets_of(p, of, checks).strided({of.size(0) / group + 1}, {group})};
    };
    return {with_offsets(all, lengths, false), with_offsets(selected, chosen, true)};
  }

  void fill(const char* kernel, const JaggedArray& out, plan::Arguments arguments) const {
    const auto [rows, columns] = row_tiles(out.values.size(1));
    arguments.insert(arguments.end(), {rows, columns});
    p.launch(kernel, {jagged_grid(out, rows), ceil_div(out.values.size(1), columns)}, arguments,
             unchecked);
  }

  void forward(const char* total) const {
    const Expr is_told = p[total].present, told = p.count(total);
    Expr measured;
    p.when(!is_told && !p.given_result(0).present, [&] {
      measured = p.call(Host::Kind::measure, "selected_rows", {lengths, indices, group});
    });
    const Expr rows =
        select(is_told, told, select(p.given_result(0).present, p.given_rows(), measured));
    const Array out = p.output(values.dtype, join({rows}, values.shape.from(1)));
    const Array out_lengths = p.output(lengths.dtype, {indices.size(0) * group}, 1);
    const auto [x, z] = divide(values, out);
    select_lengths(out_lengths);
    p.when(z.values.size(1) != 1, [&] { fill("select_segments", z, {x, indices, z}); });
    p.when(z.values.size(1) == 1, [&] {
      const auto flat = [](const JaggedArray& all) {
        return JaggedArray{all.values.select(1, 0), all.offsets};
      };
      launch_segments(p, "select_elements", z.values, {flat(x), indices, flat(z)}, false);
    });
  }

  void backward() const {
    const Array grad = p.input(p["grad"], {});
    p.input(grad, values.dtype, join({grad.size(0)}, values.shape.from(1)));
    const Array out = p.gradient(0, values);
    p.when(out.present, [&] {
      const auto [dx, dz] = divide(out, grad);
      const auto [items, shift] = sort_uses(p, indices, lengths.size(0) / group, false);
      fill("sum_uses", dx, {dz, items, dx, shift});
    });
  }

  Planner& p;
  Array values, lengths, indices;
  Expr group;
};

Selection of_features(Planner& p) {
  p.require(p.number("batch_size") >= 1, "batch_size must be at least 1, got {}",
            {p.number("batch_size")});
  return {p, "permute", p.number("batch_size")};
}

void plan_rows(Planner& p, bool is_backward) {
  const Array x = p.input(p["x"], {}, Types::numbers),
              indices = p.input(p["indices"], 1, Types::integers);
  p.check(Rule::within, {{indices}}, {x.size(0)}, {"indices[{0}] is {1}, but there are {2} rows"});
  const Sizes shape = join({indices.size(0)}, x.shape.from(1));
  if (!is_backward)
    return copy_rows(p, flatten_from(p, p.output(x.dtype, shape), 1), flatten_from(p, x, 1),
                     indices, true);
  const Array grad = p.input(p.input(p["grad"], {}), x.dtype, shape), out = p.gradient(0, x);
  p.when(out.present, [&] {
    const auto [items, shift] = sort_uses(p, indices, x.size(0), true);
    const Array flat = flatten_from(p, out, 1);
    const Expr rows = select(is_cpu(), 128, 4), columns = tile_size(flat.size(1), 1, 128);
    p.launch("sum_row_uses", {ceil_div(flat.size(0), rows), ceil_div(flat.size(1), columns)},
             {flatten_from(p, grad, 1), items, flat, shift, rows, columns},
             {.warps = 1, .checks = false});
  });
}

void plan_columns(Planner& p, bool is_backward) {
  const Array x = p.input(p["x"], 2, Types::numbers),
              starts = p.input(p["starts"], 1, Types::integers);
  const Array widths = p.input(p["widths"], 1, Types::integers);
  p.require_same_shape(starts, widths);
  const Expr width = p.count("width"), BM = 32, BD = 64, rows = ceil_div(x.size(0), BM);
  p.require(width <= INT32_MAX, "width must be below 2^31, got {}", {width});
  const char* excessive = "the sum up to widths[{0}] is more than the width of the output";
  p.check(Rule::total, {{widths}}, {width},
          {"a width cannot be negative, but widths[{0}] is {1}", excessive, excessive});
  p.check(Rule::within, {{starts}}, {x.size(1) + 1},
          {"starts[{0}] is {1}, which is not a column of x"});
  const Sizes shape{x.size(0), width};
  const Array from = is_backward ? p.input(p.input(p["grad"], 2), x.dtype, shape) : x;
  const Array out = is_backward ? p.gradient(0, x) : p.output(x.dtype, shape);
  p.when(out.present, [&] {
    const Array ends = p.scratch(DType::i64, {starts.size(0)});
    p.launch("column_ends", {ceil_div(ends.size(0), vector_tile)},
             {starts, widths, ends, vector_tile}, unchecked);
    p.check(Rule::within, {{ends}}, {x.size(1) + 1},
            {"block {0} ends at column {1}, past the last of x"});
    p.launch(is_backward ? "sum_column_uses" : "select_columns",
             {is_backward ? ceil_div(x.size(1), BD) : starts.size(0) + 1, rows},
             {from, starts, offsets_of(p, widths, true), out, BM, BD}, unchecked);
  });
}

[[maybe_unused]] const Passes passes[] = {
    define_operator({
        .schema = "jagged_index_select(Tensor values, Tensor lengths, Tensor indices, "
                  "int? num_dense_output_rows=None) -> (Tensor, Tensor)",
        .forward = [](Planner& p) { Selection(p, "indices", 1).forward("num_dense_output_rows"); },
        .differentiable = {"values"},
        .backward = [](Planner& p) { Selection(p, "indices", 1).backward(); },
        .exact = true,
        .measured = true,
    }),
    define_operator({
        .schema =
            "permute_sparse_data(Tensor values, Tensor lengths, Tensor permute, int batch_size=1, "
            "int? permuted_lengths_sum=None) -> (Tensor, Tensor)",
        .forward = [](Planner& p) { of_features(p).forward("permuted_lengths_sum"); },
        .differentiable = {"values"},
        .backward = [](Planner& p) { of_features(p).backward(); },
        .exact = true,
        .measured = true,
    }),
    define_operator({
        .schema = "select_rows(Tensor x, Tensor indices) -> Tensor",
        .forward = [](Planner& p) { plan_rows(p, false); },
        .differentiable = {"x"},
        .backward = [](Planner& p) { plan_rows(p, true); },
        .exact = true,
    }),
    define_operator({
        .schema = "select_columns(Tensor x, Tensor starts, Tensor widths, int width) -> Tensor",
        .forward = [](Planner& p) { plan_columns(p, false); },
        .differentiable = {"x"},
        .backward = [](Planner& p) { plan_columns(p, true); },
        .exact = true,
    }),
};

} // namespace
} // namespace serra
