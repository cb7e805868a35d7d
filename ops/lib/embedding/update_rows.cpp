// The fused update of a table that the caller owns, as one unpooled feature.

#include "ops/lib/embedding/storage.h"

namespace serra {

using namespace ops;
using namespace ops::embedding;

namespace {

/// Bags share the indices out among programs. This many offsets take one launch to write.
std::vector<i64> even_offsets(i64 indices) {
  constexpr i64 bags = upload_size - 1;
  std::vector<i64> offsets(bags + 1);
  for (i64 bag = 0; bag <= bags; ++bag)
    offsets[bag] = indices * bag / bags;
  return offsets;
}

const Routine& check_arguments =
    define_routine("embedding.check_rows", {"indices", "gradient", "optimizer"}, [](Planner& p) {
      const Array table = p.given_result(0);
      p.require(table.present, "the table is undefined");
      p.require(table.shape.rank == 2 && is_among(table.dtype, is_operator_float),
                "the table must be f32, f16 or bf16 of rank 2, got {}", {table});
      const Array indices = p.input(p["indices"], 1, Types::integers);
      const Array gradient = p.input(p["gradient"].called("the gradient"), 2);
      p.input(gradient, gradient.dtype, {indices.size(0), table.size(1)});
      const auto written = [&](int position, const char* name, const Expr& dtype,
                               const Sizes& shape) {
        const Array out = p.add_result(position, name, dtype, shape);
        p.require(out.has_stride(1), out.name + " must be contiguous, got strides {}",
                  {strides_of(out)});
      };
      written(0, "the table", table.dtype, table.of_rank(2).shape);
      const Expr optimizer = p.number("optimizer");
      const auto state = [&](int position, const char* name, const Expr& has, const Expr& by_row) {
        p.when(has && !by_row,
               [&] { written(position, name, DType::f32, table.of_rank(2).shape); });
        p.when(by_row, [&] { written(position, name, DType::f32, {table.size(0)}); });
      };
      using enum TableOptimizer;
      state(1, "the state", optimizer != sgd, optimizer == rowwise_adagrad);
      state(2, "the second state", optimizer == adam, optimizer == partial_rowwise_adam);
    });

Tensor flat(const Tensor& tensor) {
  return tensor.defined() ? tensor.reshape({tensor.numel()}) : tensor;
}

} // namespace

void update_rows(const Stream& stream, const Tensor& table, const Tensor& state,
                 const Tensor& indices, const Tensor& gradient, const RowUpdate& update) {
  check_update(update, state);
  check_arguments.run({__func__,
                       stream,
                       {indices, gradient, update.optimizer},
                       {table, state, update.second_state},
                       {},
                       Mode::validate});

  const i64 rows = table.size(0), width = table.size(1);
  const Lookup lookup{.weights = flat(table),
                      .layout = upload(stream, {0, rows, width, width, 0, 0}).reshape({1, -1}),
                      .pooling = Pooling::none,
                      .bits = 8 * size_of(table.dtype()),
                      .total_width = width,
                      .max_width = width,
                      .common_factor = width};
  const Bags bags{indices, upload(stream, even_offsets(indices.size(0)))};
  Batch batch(__func__, stream, lookup, bags);
  Tensor unused;
  batch.validate(lookup_plan, {table.dtype()}, {}, {&unused, 1});
  batch.require_bounds(true);
  RowUpdate settings = update;
  settings.second_state = flat(update.second_state);
  if (width > 0)
    batch.update(gradient, flat(state), upload(stream, {update.step}), rows, settings);
}

} // namespace serra
