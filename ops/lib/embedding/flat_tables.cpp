#include "serra/ops/flat_tables.h"

#include "ops/lib/embedding/storage.h"

#include <algorithm>
#include <numeric>

namespace serra {

using namespace ops;
using namespace ops::embedding;

namespace {

/// With these, no sum or product of sizes overflows.
constexpr i64 max_width = i64{1} << 20, max_size = i64{1} << 40;

/// Gives it with its pitch.
FlatFeature checked(FlatFeature feature, std::size_t number, TablePrecision precision) {
  auto& [start, rows, width, pitch, first_row, is_elsewhere] = feature;
  if (width < 1 || width > max_width || std::min({start, rows, pitch, first_row}) < 0 ||
      std::max({start, rows, first_row}) > max_size || pitch > 4 * max_width)
    fail("{}: feature {} cannot have a table of [{}, {}] at {}, with a pitch of {} and a first "
         "row of {}",
         call_name, number, rows, width, start, pitch, first_row);
  const bool is_packed = is_quantized(precision);
  const i64 least = is_packed ? packed_header_bytes + (width * bits_of(precision) + 7) / 8 : width;
  pitch = pitch == 0 ? least : pitch;
  if (!is_elsewhere && (pitch < least || (is_packed && (start | pitch) % packed_header_bytes != 0)))
    fail("{}: feature {} has {} rows of width {}, which cannot be at {} with a pitch of {}",
         call_name, number, to_string(precision), width, start, pitch);
  return feature;
}

/// Whether each row has a number and a place of its own, so that one program updates it.
bool are_apart(std::vector<FlatFeature> features) {
  std::erase_if(features, [](const FlatFeature& each) { return each.rows == 0; });
  const auto any_overlap = [&](auto first, auto length) {
    std::ranges::sort(features, {}, first);
    return features.end() != std::ranges::adjacent_find(features, [&](auto& a, auto& b) {
             return a.*first + length(a) > b.*first &&
                    std::tie(a.start, a.rows, a.width, a.pitch, a.first_row) !=
                        std::tie(b.start, b.rows, b.width, b.pitch, b.first_row);
           });
  };
  return !any_overlap(&FlatFeature::start, [](auto& a) { return a.rows * a.pitch; }) &&
         !any_overlap(&FlatFeature::first_row, [](auto& a) { return a.rows; });
}

void check_buffer(const Tensor& buffer, std::string_view name, DType dtype, i64 size,
                  const Stream& stream) {
  if (!buffer.defined() || buffer.dtype() != dtype || buffer.rank() != 1 || buffer.size(0) < size ||
      !buffer.is_contiguous() || buffer.device() != stream.device())
    fail("{}: {} must be contiguous {} of at least [{}] on {}, got {}", call_name, name,
         to_string(dtype), size, to_string(stream.device()), to_string(buffer));
}

} // namespace

struct FlatTables::Impl {
  Impl(const Stream& stream, const std::vector<FlatFeature>& given, const FlatOptions& options);

  Lookup over(const Stream& stream, const Tensor& weights) const {
    check_buffer(weights, "the tables", storage_of(options.precision), elements, stream);
    if (lookup.is_packed && std::bit_cast<std::uintptr_t>(weights.data()) % packed_header_bytes)
      fail("{}: quantised tables must be aligned to {} bytes", call_name, packed_header_bytes);
    Lookup bound = lookup;
    bound.weights = weights;
    return bound;
  }
  bool is_fatal() const {
    return options.bounds == BoundsMode::fatal || options.bounds == BoundsMode::v2_fatal;
  }
  void check_for_backward(Batch& batch, const Tensor& gradient, const Tensor& out) const {
    if (!is_trainable)
      fail("{}: to be trained, tables must be floats in one buffer, and must not overlap",
           call_name);
    batch.validate(weights_gradient_plan, {gradient}, {out});
    if (is_fatal())
      batch.require_bounds(true);
  }

  FlatOptions options;
  Lookup lookup;
  i64 elements = 0, rows = 0;
  bool is_trainable;
  BoundsChecker bounds;
};

FlatTables::Impl::Impl(const Stream& stream, const std::vector<FlatFeature>& given,
                       const FlatOptions& options)
    : options(options), lookup{.pooling = options.pooling,
                               .bits = bits_of(options.precision),
                               .common_factor = 0,
                               .is_packed = is_quantized(options.precision)},
      is_trainable(!lookup.is_packed),
      bounds(stream.device(), options.bounds, std::string(call_name)) {
  std::ignore = std::tuple(to_string(options.pooling), to_string(options.precision),
                           to_string(options.bounds));
  if (given.empty())
    fail("{}: there must be at least one feature", call_name);
  std::vector<FlatFeature> features;
  std::vector<i64> layout;
  for (const FlatFeature& each : given) {
    const FlatFeature feature = checked(each, features.size(), options.precision);
    const auto [start, count, width, pitch, first_row, is_elsewhere] = feature;
    if (options.pooling == Pooling::none && width != given[0].width)
      fail("{}: with no pooling all widths must be equal, got {} and {}", call_name, given[0].width,
           width);
    const i64 column = options.pooling == Pooling::none ? 0 : lookup.total_width;
    layout.insert(layout.end(), {start, count, is_elsewhere ? 0 : width, pitch, column, first_row});
    lookup.total_width = column + width;
    lookup.widths.push_back(width);
    lookup.max_width = std::max(lookup.max_width, width);
    for (const i64 aligned : {start, width, pitch})
      lookup.common_factor = std::gcd(lookup.common_factor, aligned);
    elements = std::max(elements, is_elsewhere || count == 0 ? 0 : start + count * pitch);
    rows = std::max(rows, first_row + count);
    is_trainable = is_trainable && !is_elsewhere;
    features.push_back(feature);
  }
  is_trainable = is_trainable && are_apart(features);
  lookup.layout = Tensor::from_vector(stream, layout, {std::ssize(given), Field::count});
  // The layout is ready for any stream.
  stream.synchronize();
}

FlatTables::FlatTables(const Stream& stream, const std::vector<FlatFeature>& features,
                       const FlatOptions& options)
    : impl_(std::make_shared<Impl>(stream, features, options)) {}

void FlatTables::check_bounds(const Stream& stream, const Bags& bags, const Tensor& count) const {
  Lookup lookup = impl_->lookup;
  // The plan that checks the bags' shapes wants some tensor here, and does not read it.
  lookup.weights = lookup.layout;
  Batch batch(call_name, stream, lookup, bags);
  Tensor unused;
  batch.validate(lookup_plan, {DType::f32}, {}, {&unused, 1});
  if (count.defined())
    check_buffer(count, "the count", DType::i64, 1, stream);
  impl_->bounds.check(batch, count);
}

void FlatTables::forward_into(const Stream& stream, const Tensor& out, const Tensor& weights,
                              const Bags& bags) const {
  if (!out.defined() || !is_operator_float(out.dtype()))
    fail("{}: the output must be f32, f16 or bf16, got {}", call_name, to_string(out));
  const Lookup lookup = impl_->over(stream, weights);
  Batch batch(call_name, stream, lookup, bags);
  batch.validate(lookup_plan, {out.dtype(), lookup.is_packed}, {out});
  if (impl_->is_fatal())
    batch.require_bounds(true);
  else
    impl_->bounds.check(batch);
  batch.run(lookup_plan, {out.dtype(), lookup.is_packed}, {out});
}

void FlatTables::backward(const Stream& stream, const Tensor& weights, const Tensor& state,
                          const Bags& bags, const Tensor& gradient, const RowUpdate& update) const {
  check_update(update, state);
  const Lookup lookup = impl_->over(stream, weights);
  std::vector<Tensor> written{weights};
  for (const int which : {0, 1})
    if (const StateKind kind = state_kind(update.optimizer, which); kind != StateKind::none)
      check_buffer(written.emplace_back(which ? update.second_state : state),
                   which ? "the second state" : "the state", DType::f32,
                   kind == StateKind::per_row ? impl_->rows : impl_->elements, stream);
  Batch batch(call_name, stream, lookup, bags);
  impl_->check_for_backward(batch, gradient, {});
  for (const Tensor& one : written)
    for (const Tensor* other :
         std::array<const Tensor*, 6>{&gradient, &bags.indices, &bags.offsets, &bags.weights,
                                      &written.front(), &written.back()})
      if (other != &one && other->defined() && batch.is_real && overlaps(one, *other))
        fail("{}: the tables and their state must overlap no other argument", call_name);
  batch.update(gradient, state, upload(stream, {update.step}), impl_->rows, update);
}

void FlatTables::weights_gradient(const Stream& stream, const Tensor& weights, const Bags& bags,
                                  const Tensor& gradient, const Tensor& out,
                                  const UpdateOptions& update) const {
  if (!out.defined())
    fail("{}: the gradient of the per-sample weights is undefined", call_name);
  check_options(update);
  const Lookup lookup = impl_->over(stream, weights);
  Batch batch(call_name, stream, lookup, bags);
  impl_->check_for_backward(batch, gradient, out);
  batch.weights_gradient(gradient, out, update);
}

void FlatTables::tables_gradient(const Stream& stream, const Bags& bags, const Tensor& gradient,
                                 const Tensor& out) const {
  const Lookup lookup = impl_->over(stream, out);
  Batch batch(call_name, stream, lookup, bags);
  impl_->check_for_backward(batch, gradient, {});
  if (batch.is_real && overlaps(out, gradient))
    fail("{}: the two gradients must not overlap", call_name);
  batch.run(clear_plan, {});
  // A step of -1 from zeros leaves the gradient.
  batch.update(gradient, {}, upload(stream, {0}), impl_->rows,
               {.learning_rate = -1, .stochastic_rounding = false});
}

} // namespace serra
