// The forward and backward passes of embedding tables, and what they report.

#include "ops/lib/embedding/storage.h"
#include "runtime/lib/monitored.h"
#include "serra/jit/control.h"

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

Reports reports_at(const auto& tables, i64 step) {
  return {is_precompiling() ? nullptr : tables.listener(step), step, tables.labels()};
}

void prefetch_rows(const auto& tables, Call& call, Batch& batch, const Reports& reports) {
  reports.size("prefetch_input", batch.bags()[0]);
  const Monitored timed = reports.time("total_prefetch_duration", call.stream());
  tables.fill_cache(call, batch);
}

Tensor run_forward(auto& tables, Call call, const Bags& bags) {
  const Stream& stream = call.stream();
  Batch batch(call, tables.lookup, bags);
  Tensor out = call.output(tables.options.output, batch.output_shape());
  const i64 counted = is_precompiling() ? 0 : 1;
  const Reports reports = reports_at(tables, tables.forward_passes.fetch_add(counted));
  reports.size("fwd_input", bags.indices);
  reports.size("fwd_output", out);
  reports.amount("tbe.total_hbm_usage", tables.device_bytes);
  reports.amount("tbe.total_uvm_usage", tables.host_bytes);

  tables.bounds.check(call, batch);
  const auto lock = tables.use_cache(stream);
  if (tables.is_cached() && tables.prefetched > 0)
    tables.prefetched -= counted;
  else if (tables.is_cached())
    prefetch_rows(tables, call, batch, reports);
  const Monitored timed = reports.time("tbe.fwd_duration", stream);
  batch.look_up(out);
  return out;
}

} // namespace

Tensor EmbeddingTables::infer(const Bags& bags) const {
  Call call = Call::inferring(call_name);
  return call.output(impl_->options.output, Batch(call, impl_->lookup, bags).output_shape());
}

Tensor EmbeddingTables::forward(const Stream& stream, const Bags& bags) const {
  return run_forward(*impl_, Call(call_name, stream), bags);
}

void EmbeddingTables::forward_into(const Stream& stream, const Tensor& out,
                                   const Bags& bags) const {
  run_forward(*impl_, Call(call_name, stream, {out}), bags);
}

i64 EmbeddingTables::bounds_violations(const Stream& stream) const {
  impl_->check_stream(stream);
  return impl_->bounds.violations(stream);
}

void EmbeddingTables::prefetch(const Stream& stream, const Bags& bags) const {
  Call call(call_name, stream);
  Batch batch(call, impl_->lookup, bags);
  if (!impl_->is_cached())
    return;
  const auto lock = impl_->use_cache(stream);
  prefetch_rows(*impl_, call, batch, reports_at(*impl_, impl_->forward_passes + impl_->prefetched));
  impl_->prefetched += is_precompiling() ? 0 : 1;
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
  const Lookup& lookup = tables.lookup;
  Call call(call_name, stream, {weights_gradient});
  if (is_quantized(options.precision))
    call.refuse("{} tables are for inference, and have no backward pass",
                to_string(options.precision));
  Batch batch(call, lookup, bags);
  call.input({"the gradient", gradient}, batch.output_shape().size());
  call.input({"the gradient", gradient}, gradient.dtype(), batch.output_shape());
  if (weights_gradient.defined() && !bags.weights.defined())
    call.refuse("there are no per-sample weights to have a gradient");
  call.gradient("the per-sample weights", DType::f32, bags.indices.shape());

  const Reports reports = reports_at(tables, std::max<i64>(tables.forward_passes - 1, 0));
  std::unique_lock<std::mutex> lock;
  if (tables.is_cached()) {
    const Monitored timed = reports.time("bwd_wait_for_prefetch", stream);
    lock = tables.use_cache(stream);
  }
  const Monitored timed = reports.time("tbe.bwd_duration", stream);
  const int multiple = lookup.alignment(stream.device()), BD = lookup.strip();
  if (weights_gradient.defined()) {
    set_to_zero(stream, weights_gradient);
    weights_gradient_kernel().launch(stream, batch.grid(), one_warp, lookup.tables(), lookup.cache,
                                     batch.bags(), gradient, weights_gradient, multiple,
                                     batch.bags_per_program(), BD);
  }
  if (!is_precompiling() && (!batch.has_bags() || batch.size() == 0))
    return;
  const Grouping by_row(call, batch, options.pooling, tables.ids, 0,
                        tables.counter(Counter::updates));
  update_kernel().launch(stream, by_row.programs, one_warp, lookup.tables(), lookup.cache,
                         if_defined(tables.state), batch.bags(), by_row.items, by_row.origins,
                         gradient, tables.counters, by_row.shift, options.learning_rate,
                         options.eps, options.seed, options.optimizer, options.stochastic_rounding,
                         lookup.max_width <= BD, multiple, by_row.items_per_program, BD);
}

} // namespace serra
