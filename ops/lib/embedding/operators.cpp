// The forward pass of embedding tables as a pure operator. Its bounds are fatal, but indices may
// follow the last bag.

#include "ops/lib/core/operator.h"
#include "ops/lib/embedding/storage.h"

namespace serra::ops::embedding {
namespace {

/// (the layout's columns up to `column`, the weights' size, bits, whether it pools, total_width,
/// max_width, width_factor): the features must tile the output, and lie within the weights.
const HostFunction check_layout("check_embedding_layout", [](const HostCall& call) -> i64 {
  const plan::Integers starts = call.integers(Field::start), counts = call.integers(Field::rows),
                       widths = call.integers(Field::width), pitches = call.integers(Field::pitch),
                       columns = call.integers(Field::column);
  const i64 size = call.number(5), bits = call.number(6), pooled = call.number(7),
            total = call.number(8);
  const auto precision = bits == 4   ? TablePrecision::int4
                         : bits == 8 ? TablePrecision::int8
                                     : TablePrecision::fp32;
  i64 end = 0;
  for (i64 at = 0; at < starts.size(); ++at) {
    const i64 start = starts[at], rows = counts[at], width = widths[at], pitch = pitches[at],
              column = columns[at];
    if (width < 1 || width > call.number(9) || width % call.number(10) != 0 ||
        pitch != pitch_of(width, precision) || start < 0 || start % table_alignment != 0 ||
        rows < 1 || rows > (size - start) / pitch || column != (pooled ? end : 0) ||
        (!pooled && width != total))
      fail("row {} of the layout, {}, does not fit the weights and the widths", at,
           std::array{start, rows, width, pitch, column});
    end = column + width;
  }
  if (end != total)
    fail("the layout has {} columns, but total_width is {}", end, total);
  return 0;
});

void plan_lookup(Planner& p) {
  const auto within = [&](const char* name, i64 least, i64 most) {
    const Expr number = p.number(name);
    p.require(number >= least && number <= most,
              fmt::format("{} must be {} to {}, got {{}}", name, least, most), {number});
    return number;
  };
  const Array weights = p["weights"];
  const Expr quantized = weights.dtype == DType::i8, int4 = p.number("int4");
  const std::string demand =
      "weights must be flat, contiguous and aligned; floats, or i8 if quantised; got {}";
  p.require(weights.shape.rank == 1 &&
                (quantized || (is_among(weights.dtype, is_operator_float) && !int4)),
            demand, {weights});
  p.require(weights.of_rank(1).has_stride(1) && (!quantized || weights.misalignment() % 4 == 0),
            demand, {weights}, true);
  const Array layout = p.input(p["layout"], 2, Types::integers);
  p.input(layout, DType::i64, {select(same(layout.size(0), 0), 1, layout.size(0)), Field::count});
  BatchArrays batch{weights,
                    layout,
                    p["indices"],
                    p["offsets"],
                    p["per_sample_weights"],
                    within("pooling", 0, 2),
                    select(int4, 4, 8 * size_of(weights.dtype)),
                    within("total_width", 1, INT32_MAX),
                    within("max_width", 1, INT32_MAX),
                    within("width_factor", 1, INT32_MAX)};
  const Expr output = within("output", 0, 2);
  const Array out =
      p.output(select(output == TablePrecision::fp32, DType::f32,
                      select(output == TablePrecision::fp16, DType::f16, DType::bf16)),
               batch.declare(p));
  const auto field = [&](int which) { return layout.select(1, which); };
  p.call(Host::Kind::check, "check_embedding_layout",
         {field(Field::start), field(Field::rows), field(Field::width), field(Field::pitch),
          field(Field::column), weights.size(0), batch.bits, batch.pooling != Pooling::none,
          batch.total_width, batch.max_width, batch.width_factor});
  batch.summary = p.scratch(DType::i64, {Finding::count}).only_if(!is_cpu());
  require_bounds(p, batch, true, batch.summary);
  batch.look_up(p, out);
}

[[maybe_unused]] const Passes lookup = define_operator({
    .schema = "embedding_lookup(Tensor weights, Tensor layout, Tensor indices, Tensor offsets, "
              "int total_width, int max_width, Tensor? per_sample_weights=None, int pooling=0, "
              "int output=0, bool int4=False, int width_factor=1) -> Tensor",
    .forward = plan_lookup,
});

} // namespace
} // namespace serra::ops::embedding
