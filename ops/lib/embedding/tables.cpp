// Making embedding tables, and filling them.

#include "ops/lib/embedding/storage.h"

#include <cmath>

namespace serra {

using namespace ops;
using namespace ops::embedding;

namespace {

/// The codes of some quantised rows, and their scales and biases.
std::pair<Array, Array> split_rows(const Array& bytes) {
  const Expr codes = bytes.size(1) - header_bytes;
  Array headers = bytes.strided({bytes.size(0), 2}, {bytes.size(1) / 4, 1}, codes / 4);
  headers.dtype = DType::f32;
  return {bytes.slice(1, 0, codes), headers};
}

/// The table's own rows, as the result, so that no input may overlap them.
Array table_rows(Planner& p) {
  const Array rows = p.given_result(0).of_rank(2);
  return p.output(rows.dtype, rows.shape);
}

/// Rounds or quantises values into some rows of a table.
const Routine& write_plan =
    define_routine("embedding.write", {"values", "width", "bits"}, [](Planner& p) {
      const Expr count = p.given_result(0).size(0), width = p.number("width"),
                 bits = p.number("bits");
      const Array values = p.input(p["values"].called("the values"), 2);
      p.input(values, values.dtype, {count, width});
      const Array rows = table_rows(p);
      const Expr BD = tile_size(width, 32, 256), BM = 2048 / BD;
      p.when(bits > 8, [&] {
        p.launch("embedding_convert", {ceil_div(count, BM), ceil_div(width, BD)},
                 {values, rows, BM, BD});
      });
      const auto [codes, headers] = split_rows(rows);
      p.when(bits <= 8, [&] {
        p.launch("embedding_quantize", {count}, {values, codes, headers, bits, BD}, one_warp);
      });
    });

const Routine& import_plan =
    define_routine("embedding.import", {"bytes", "width", "bits", "layout"}, [](Planner& p) {
      const Expr count = p.given_result(0).size(0), width = p.number("width"),
                 bits = p.number("bits");
      const Expr header_first = p.number("layout") == RowLayout::lookup;
      const Expr number_bytes = select(!header_first && bits == 8, 4, 2),
                 code_bytes = ceil_div(width * bits, 8);
      // A GPU's lookup tables pad their rows to 16 bytes.
      const Expr exact = code_bytes + 2 * number_bytes, padded = ceil_div(exact, 16) * 16;
      const Array bytes = p["bytes"].called("the rows");
      p.input(bytes, DType::i8,
              {count, select(header_first && bytes.size(1) == padded, padded, exact)});
      const auto [codes, headers] = split_rows(table_rows(p));
      p.launch("embedding_import", {count},
               {bytes, codes, headers, width, select(header_first, 2 * number_bytes, 0),
                select(header_first, 0, code_bytes), number_bytes, bits, tile_size(width, 32, 256)},
               one_warp);
    });

const Routine& uniform_plan =
    define_routine("embedding.uniform", {"count", "low", "high", "seed", "first"}, [](Planner& p) {
      constexpr int BM = 1024;
      p.launch("embedding_uniform", {ceil_div(p.number("count"), BM)},
               {p.output(DType::f32, {p.number("count")}), as_real(p.number("low")),
                as_real(p.number("high")), p.number("seed"), p.number("first"), BM});
    });

} // namespace

EmbeddingTables::EmbeddingTables(const Stream& stream, std::vector<TableShape> shapes,
                                 EmbeddingOptions options)
    : impl_(std::make_shared<Impl>(stream, std::move(shapes), std::move(options))) {}

Device EmbeddingTables::device() const {
  return impl_->counters.device();
}

const std::vector<TableShape>& EmbeddingTables::shapes() const {
  return impl_->shapes;
}

const EmbeddingOptions& EmbeddingTables::options() const {
  return impl_->options;
}

void EmbeddingTables::set_learning_rate(double rate) {
  impl_->change_settings(rate, options().eps, options().seed);
}

Tensor EmbeddingTables::table(int number) const {
  return impl_->rows_in(impl_->lookup.weights, number);
}

Tensor EmbeddingTables::optimizer_state(int number, int which) const {
  const i64 first = impl_->place(number).first_id;
  if (which != 0 && which != 1)
    fail("{}: an optimizer's states are 0 and 1, not {}", call_name, which);
  const Tensor& state = impl_->states.at(which);
  if (state_kind(options().optimizer, which) == StateKind::per_row)
    return state.slice(0, first, first + shapes()[number].rows);
  return state.defined() ? impl_->rows_in(state, number) : Tensor();
}

void EmbeddingTables::assign(const Stream& stream, int number, const Tensor& values) {
  const Tensor rows = table(number);
  const auto write = [&](Mode mode) {
    write_plan.run({call_name,
                    stream,
                    {values, shapes()[number].width, impl_->lookup.bits},
                    {rows},
                    {},
                    mode});
  };
  write(Mode::validate);
  flush(stream);
  write(Mode::run);
}

void EmbeddingTables::import_rows(const Stream& stream, int number, const Tensor& bytes,
                                  RowLayout layout) {
  const Tensor rows = table(number);
  if (!is_quantized(options().precision))
    fail("{}: only int8 and int4 tables import rows, not {}", call_name,
         to_string(options().precision));
  import_plan.into(call_name, stream, {rows},
                   {bytes, shapes()[number].width, impl_->lookup.bits, layout});
}

void EmbeddingTables::randomize(const Stream& stream, double low, double high, i64 seed) {
  if (!std::isfinite(static_cast<f32>(high - low)) || low > high)
    fail("{}: random values need a finite range, got {} to {}", call_name, low, high);
  flush(stream);
  // Tables may be larger than the device, so the floats go a part at a time.
  constexpr i64 part_size = 1 << 20;
  i64 counter = 0;
  for (int number = 0; number < std::ssize(shapes()); ++number) {
    const auto [rows, width] = shapes()[number];
    for (i64 first = 0; first < rows; first += part_size / width) {
      const i64 count = std::min(part_size / width, rows - first);
      const Tensor values =
          uniform_plan(call_name, stream, {count * width, low, high, seed, counter});
      counter += part_size;
      write_plan.into(call_name, stream, {table(number).slice(0, first, first + count)},
                      {values.reshape({count, width}), width, impl_->lookup.bits});
    }
  }
}

EmbeddingTables EmbeddingTables::converted(const Stream& stream, TablePrecision precision) const {
  if (is_quantized(options().precision))
    fail("{}: only float tables convert, not {}", call_name, to_string(options().precision));
  EmbeddingOptions changed = options();
  changed.precision = precision;
  changed.optimizer = TableOptimizer::sgd;
  if (is_quantized(precision) && impl_->is_cached()) {
    changed.location = TableLocation::managed;
    changed.cache_precision.reset();
  }
  flush(stream);
  EmbeddingTables result(stream, shapes(), std::move(changed));
  for (int number = 0; number < std::ssize(shapes()); ++number)
    result.assign(stream, number, table(number));
  return result;
}

std::map<std::string, Argument> EmbeddingTables::lookup_arguments() const {
  const Lookup& lookup = impl_->lookup;
  return {{"weights", lookup.weights},
          {"layout", lookup.layout},
          {"total_width", lookup.total_width},
          {"max_width", lookup.max_width},
          {"width_factor", lookup.common_factor},
          {"pooling", static_cast<i64>(lookup.pooling)},
          {"int4", lookup.bits == 4},
          {"output", static_cast<i64>(precision_of(lookup.output))}};
}

} // namespace serra
