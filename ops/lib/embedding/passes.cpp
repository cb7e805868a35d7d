// The forward and backward passes of embedding tables, and what they report.

#include "ops/lib/embedding/storage.h"
#include "runtime/lib/monitored.h"

namespace serra {

using namespace ops;
using namespace ops::embedding;

namespace {

/// The reports of one call. With no listener it does nothing.
struct Reports {
  void amount(std::string_view event, i64 figure, std::string_view unit = {}) const {
    StatLabels with_unit = labels;
    with_unit.unit = unit;
    if (listener)
      listener->report_data_amount(step, event, figure, with_unit);
  }
  void size(std::string_view what, const Tensor& tensor) const {
    if (!listener)
      return;
    amount(fmt::format("tbe.{}_size", what), tensor.numel() * size_of(tensor.dtype()));
    amount(fmt::format("tbe.{}_count", what), tensor.numel(), "elements");
  }
  Monitored time(std::string_view event, const Stream& stream) const {
    return {listener, step, event, labels, stream};
  }

  std::shared_ptr<StatsReporter> listener;
  i64 step;
  StatLabels labels;
};

Reports reports_at(const auto& tables, const Batch& batch, i64 step) {
  return {batch.is_real ? tables.listener(step) : nullptr, step, tables.labels()};
}

void prefetch_rows(auto& tables, Batch& batch, const Reports& reports) {
  reports.size("prefetch_input", batch.bags.indices);
  const Monitored timed = reports.time("total_prefetch_duration", batch.stream);
  tables.fill_cache(batch);
}

/// Into `given`, unless it makes its output.
Tensor run_forward(auto& tables, const Stream& stream, const Bags& bags, const Tensor& given,
                   bool makes) {
  Batch batch(call_name, stream, tables.lookup, bags);
  Tensor out;
  const std::span made(&out, makes);
  batch.validate(lookup_plan, {tables.options.output}, {given}, made);
  const Reports reports = reports_at(tables, batch, tables.forward_passes.fetch_add(batch.is_real));
  reports.size("fwd_input", bags.indices);
  reports.size("fwd_output", makes ? out : given);
  reports.amount("tbe.total_hbm_usage", tables.device_bytes);
  reports.amount("tbe.total_uvm_usage", tables.host_bytes);

  tables.bounds.check(batch);
  const auto lock = tables.use_cache(stream);
  if (tables.is_cached() && tables.prefetched > 0)
    tables.prefetched -= batch.is_real;
  else if (tables.is_cached())
    prefetch_rows(tables, batch, reports);
  const Monitored timed = reports.time("tbe.fwd_duration", stream);
  batch.run(lookup_plan, {tables.options.output}, {given}, made);
  return out;
}

Batch checked_for_backward(const auto& tables, const Stream& stream, const Bags& bags,
                           const Tensor& gradient, const Tensor& weights_gradient) {
  if (is_quantized(tables.options.precision))
    fail("{}: {} tables are for inference, and have no backward pass", call_name,
         to_string(tables.options.precision));
  Batch batch(call_name, stream, tables.lookup, bags);
  batch.validate(weights_gradient_plan, {gradient}, {weights_gradient});
  tables.bounds.check_if_fatal(batch);
  return batch;
}

} // namespace

Tensor EmbeddingTables::infer(const Bags& bags) const {
  Tensor out;
  const Stream unused;
  Batch(call_name, unused, impl_->lookup, bags)
      .validate(lookup_plan, {impl_->options.output}, {}, {&out, 1}, Mode::infer);
  return out;
}

Tensor EmbeddingTables::forward(const Stream& stream, const Bags& bags) const {
  return run_forward(*impl_, stream, bags, {}, true);
}

void EmbeddingTables::forward_into(const Stream& stream, const Tensor& out,
                                   const Bags& bags) const {
  run_forward(*impl_, stream, bags, out, false);
}

i64 EmbeddingTables::bounds_violations(const Stream& stream) const {
  impl_->check_stream(stream);
  return impl_->bounds.violations(stream);
}

void EmbeddingTables::prefetch(const Stream& stream, const Bags& bags) const {
  Batch batch(call_name, stream, impl_->lookup, bags);
  Tensor unused;
  batch.validate(lookup_plan, {impl_->options.output}, {}, {&unused, 1});
  if (!impl_->is_cached())
    return;
  const auto lock = impl_->use_cache(stream);
  prefetch_rows(*impl_, batch,
                reports_at(*impl_, batch, impl_->forward_passes + impl_->prefetched));
  impl_->prefetched += batch.is_real;
}

void EmbeddingTables::flush(const Stream& stream) const {
  const auto lock = impl_->use_cache(stream);
  if (!impl_->is_cached())
    return;
  impl_->flush_cache(stream);
  impl_->prefetched = 0;
}

void EmbeddingTables::backward(const Stream& stream, const Bags& bags, const Tensor& gradient,
                               const Tensor& weights_gradient) {
  Impl& tables = *impl_;
  const EmbeddingOptions& options = tables.options;
  Batch batch = checked_for_backward(tables, stream, bags, gradient, weights_gradient);

  const Reports reports = reports_at(tables, batch, std::max<i64>(tables.forward_passes - 1, 0));
  std::unique_lock<std::mutex> lock;
  if (tables.is_cached()) {
    const Monitored timed = reports.time("bwd_wait_for_prefetch", stream);
    lock = tables.use_cache(stream);
  }
  const Monitored timed = reports.time("tbe.bwd_duration", stream);
  if (weights_gradient.defined())
    batch.weights_gradient(gradient, weights_gradient, options.update);
  batch.update(gradient, tables.states[0], tables.counters.for_launch(stream), tables.ids,
               {.optimizer = options.optimizer,
                .learning_rate = options.learning_rate,
                .eps = options.eps,
                .stochastic_rounding = options.stochastic_rounding,
                .seed = options.seed,
                .update = options.update,
                .second_state = tables.states[1]});
}

void EmbeddingTables::weights_gradient(const Stream& stream, const Bags& bags,
                                       const Tensor& gradient, const Tensor& out) const {
  if (!out.defined())
    fail("{}: the gradient of the per-sample weights is undefined", call_name);
  Batch batch = checked_for_backward(*impl_, stream, bags, gradient, out);
  const auto lock = impl_->use_cache(stream);
  batch.weights_gradient(gradient, out, impl_->options.update);
}

} // namespace serra
