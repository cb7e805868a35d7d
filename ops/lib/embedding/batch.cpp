#include "ops/lib/embedding/batch.h"

#include "ops/lib/core/operator.h"

#include <cmath>
#include <numeric>
#include <utility>

namespace serra::ops::embedding {
namespace {

const Routine& upload_plan = define_routine("embedding.upload", {"out", "numbers"}, [](Planner& p) {
  p.launch("embedding_upload", {1}, {p["out"], given_numbers(p["numbers"])}, one_warp);
});

/// What is at its default is passed as None, which the plans of older exports then accept.
plan::Value limit_of(double limit) {
  return std::isinf(limit) ? plan::Value() : plan::Value(limit);
}

} // namespace

Batch::Batch(std::string_view name, const Stream& stream, const Lookup& lookup, const Bags& bags)
    : stream(stream), bags(bags), name_(name), lookup_(lookup) {
  std::vector<i64> order = bags.block_order, usual(bags.batch_sizes.size());
  std::iota(usual.begin(), usual.end(), 0);
  std::ranges::sort(order);
  if (!order.empty() && order != usual)
    fail("{}: the order of the blocks, {}, must name each feature of a variable batch once", name,
         bags.block_order);
  if (bags.batch_sizes.empty())
    return;
  if (lookup.pooling == Pooling::none)
    fail("{}: a variable batch needs sum or mean pooling", name);
  if (bags.batch_sizes.size() != lookup.widths.size())
    fail("{}: there are {} features, but {} batch sizes", name, lookup.widths.size(),
         bags.batch_sizes.size());
  starts_ = {0, 0};
  for (std::size_t feature = 0; const i64 count : bags.batch_sizes) {
    if (count < 0 || count > INT32_MAX)
      fail("{}: the batch size of feature {} must be 0 to 2^31 - 1, got {}", name, feature, count);
    starts_.insert(starts_.end(),
                   {starts_.end()[-2] + count, starts_.back() + count * lookup.widths[feature++]});
    most_bags_ = std::max(most_bags_.value_or(0), count);
  }
  for (i64 first = 0; const i64 feature : bags.block_order)
    starts_[2 * feature + 1] =
        std::exchange(first, first + bags.batch_sizes[feature] * lookup.widths[feature]);
}

bool Batch::call(const Routine& plan, plan::Values own, plan::Values given, std::span<Tensor> made,
                 Mode mode) {
  const auto cached = [&](int part) {
    return lookup_.cache.empty() ? plan::Value() : plan::Value(lookup_.cache[part]);
  };
  ArgumentValues arguments(
      {lookup_.weights, lookup_.layout, bags.indices, bags.offsets, bags.weights, lookup_.pooling,
       lookup_.bits, lookup_.total_width, lookup_.max_width, lookup_.common_factor, cached(0),
       cached(1), cached(2), uploaded_starts_, most_bags_, most_bags_ ? starts_.end()[-2] : 0,
       most_bags_ ? starts_.back() : 0, summary_},
      {});
  for (const plan::Value& value : own)
    arguments.add(value);
  return plan.run({name_, stream, arguments, given, made, mode});
}

void Batch::validate(const Routine& plan, plan::Values own, plan::Values given,
                     std::span<Tensor> made, Mode mode) {
  is_real = call(plan, own, given, made, mode);
}

void Batch::run(const Routine& plan, plan::Values own, plan::Values given, std::span<Tensor> made) {
  if (most_bags_ && !uploaded_starts_.defined())
    uploaded_starts_ = upload(stream, starts_).reshape({-1, 2});
  call(plan, own, given, made, Mode::run);
}

void Batch::update(const Tensor& gradient, const Tensor& state, const Tensor& counters, i64 rows,
                   const RowUpdate& settings) {
  const UpdateOptions& more = settings.update;
  const bool is_adam = settings.second_state.defined();
  const bool decays = more.weight_decay != 0 && more.decay_mode != DecayMode::none;
  run(update_plan,
      {gradient, state, counters, rows, settings.optimizer, settings.learning_rate, settings.eps,
       settings.stochastic_rounding, settings.seed, settings.second_state,
       is_adam ? 1 - more.beta1 : 0, is_adam ? 1 - more.beta2 : 0, decays ? more.weight_decay : 0,
       decays ? more.decay_mode : DecayMode::none, limit_of(more.max_gradient),
       limit_of(more.max_norm)});
}

void Batch::weights_gradient(const Tensor& gradient, const Tensor& out,
                             const UpdateOptions& options) {
  run(weights_gradient_plan, {gradient, limit_of(options.max_gradient)}, {out});
}

Tensor upload(const Stream& stream, const std::vector<i64>& numbers) {
  const i64 count = std::ssize(numbers);
  Tensor out = Tensor::empty(stream, DType::i64, {count});
  for (i64 first = 0; first < count; first += upload_size) {
    const Tensor part = out.slice(0, first, std::min<i64>(first + upload_size, count));
    std::array<Literal, upload_size> some;
    std::copy_n(numbers.begin() + first, part.numel(), some.begin());
    upload_plan.run({call_name, stream, {part, std::span<const Literal>(some)}});
  }
  return out;
}

} // namespace serra::ops::embedding
