// The passes that all attention operators share: their outputs, scratch and launches.

#include "ops/lib/attention/plan.h"
#include "ops/lib/lengths.h"
#include "ops/lib/schedule.h"
#include "serra/jit/control.h"

namespace serra {
namespace {

using namespace ops;

/// A plan's arguments, checked and arranged for the kernels.
class Pass {
public:
  Pass(const AttentionPlan& plan, Call call)
      : call_(std::move(call)), in_(plan.declare(call_)), launch_(in_.launch) {
    launch_.q.values = in_.layout.q(in_.q);
    launch_.k.values = in_.layout.k(in_.k);
    launch_.v = in_.layout.v(in_.v);
    if (in_.layout.exchanged)
      std::swap(launch_.q.values, launch_.k.values);
  }

  AttentionResult forward(bool with_log_sum_exp) {
    AttentionResult result{call_.output(dtype(), in_.out_shape)};
    if (with_log_sum_exp && has_softmax()) {
      result.log_sum_exp = call_.output(DType::f32, statistic_shape());
      launch_.log_sum_exp = {flat(result.log_sum_exp)};
    }
    launch_.out = in_.layout.out(result.out);
    if (call_.writes(result.out) || call_.writes(result.log_sum_exp)) {
      launch_.schedule = schedule(launch_.q, launch_.k);
      in_.kernels.forward(call_.stream(), launch_, forward_tiles(device(), dtype(), width()));
    }
    return result;
  }

  AttentionGradients backward(const AttentionResult& result, const Tensor& out_gradient,
                              const Tensor& given_bias = {}) {
    if (in_.kernels.rule().logit && !in_.kernels.rule().derivative)
      call_.refuse("the backward pass needs the derivative of the rule's logit");
    call_.input({"the output", result.out}, dtype(), in_.out_shape);
    call_.input({"the output's gradient", out_gradient}, dtype(), in_.out_shape);
    if (has_softmax()) {
      call_.input({"the log-sum-exp", result.log_sum_exp}, DType::f32, statistic_shape());
      launch_.log_sum_exp = {flat(result.log_sum_exp)};
    }
    AttentionGradients gradients{call_.gradient({"q", in_.q}), call_.gradient({"k", in_.k}),
                                 call_.gradient({"v", in_.v})};
    if (in_.bias.defined() || given_bias.defined())
      gradients.bias = call_.gradient("the bias", dtype(), bias_shape(given_bias));
    launch_.out = in_.layout.out(result.out);
    launch_.out_gradient = {in_.layout.out(out_gradient)};
    launch_backward(gradients);
    return gradients;
  }

private:
  Device device() const { return call_.stream().device(); }
  DType dtype() const { return in_.q.dtype(); }
  i64 heads() const { return launch_.q.values.size(launch_.q.values.rank() - 2); }
  i64 width() const { return launch_.v.size(2); }
  bool has_softmax() const { return in_.kernels.rule().softmax; }

  AttentionTiles tiles(bool by_key) const {
    return backward_tiles(device(), dtype(), width(), by_key);
  }

  Dims statistic_shape() const {
    const Tensor& queries = launch_.q.values;
    return {2, heads(), queries.size(0) * (queries.rank() == 4 ? queries.size(1) : 1)};
  }

  Dims bias_shape(const Tensor& given) const {
    if (in_.bias.defined())
      return in_.bias.shape();
    if (given.rank() != 4)
      call_.refuse("the gradient of the bias must be of rank 4, got {}", to_string(given));
    return join({launch_.k.offsets.size(0) - 1, heads()}, given.shape(), 2);
  }

  Tensor flat(const Tensor& log_sum_exp) const {
    if (!log_sum_exp.is_contiguous())
      call_.refuse("the log-sum-exp must be contiguous, but its strides are {}",
                   to_string(log_sum_exp.strides()));
    return log_sum_exp.reshape({log_sum_exp.numel()});
  }

  Tensor schedule(const JaggedTensor& own, const JaggedTensor& walked) const {
    const bool is_clipped = launch_.bound != std::numeric_limits<i64>::max();
    return long_first(call_, own, walked, is_clipped ? launch_.bound : launch_.longest);
  }

  /// Whether a program for each segment and key head keeps all of a CPU's threads busy.
  bool whole_segments_suffice() const {
    if (!device().is_cpu() || launch_.q.values.rank() != 3 || width() > tiles(true).columns)
      return false;
    const Lengths queries = read_lengths(call_, launch_.q.offsets);
    const Lengths keys = read_lengths(call_, launch_.k.offsets);
    double total = 0, largest = 0;
    for (std::size_t b = 0; b < queries.size(); ++b) {
      const double scores = static_cast<double>(queries[b]) * static_cast<double>(keys[b]);
      total += scores;
      largest = std::max(largest, scores);
    }
    // A segment of so few scores takes about a millisecond.
    constexpr double few = 1 << 16;
    return largest <= std::max(few, total * static_cast<double>(launch_.v.size(1)) / cpu_threads());
  }

  void launch_backward(const AttentionGradients& gradients) {
    auto wanted = [&](const Tensor& gradient, AttentionLayout::Arrange arrange) {
      return call_.writes(gradient) ? std::vector{arrange(gradient)} : std::vector<Tensor>();
    };
    std::vector<Tensor> d_queries = wanted(gradients.q, in_.layout.q);
    std::vector<Tensor> d_keys = wanted(gradients.k, in_.layout.k);
    std::vector<Tensor> d_values = wanted(gradients.v, in_.layout.v);
    std::vector<Tensor> d_bias = wanted(gradients.bias, in_.layout.bias);
    if (in_.layout.exchanged)
      std::swap(d_queries, d_keys);
    if (has_softmax())
      launch_.delta = {call_.new_output(DType::f32, {launch_.log_sum_exp[0].numel() / 2})};
    auto launch_by_key = [&](AttentionLaunch launch) {
      launch.schedule = schedule(launch.k, launch.q);
      launch.by_key = true;
      launch.own_gradient = d_keys;
      launch.value_gradient = d_values;
      in_.kernels.backward(call_.stream(), launch, tiles(launch.by_key));
    };

    if (!d_queries.empty() && !d_keys.empty() && d_bias.empty() && whole_segments_suffice()) {
      AttentionLaunch launch = launch_;
      launch.query_gradient = d_queries;
      if (dtype() != DType::f32)
        launch.query_sums = {call_.new_output(DType::f32, d_queries[0].shape())};
      launch_by_key(std::move(launch));
      // Other lengths may need the two launches below, so precompiling readies those too.
      if (!is_precompiling())
        return;
    }
    if (!d_bias.empty())
      clear_bias_gradient(call_.stream(), d_bias[0]);
    if (!d_queries.empty() || !d_bias.empty() || (has_softmax() && !d_keys.empty())) {
      AttentionLaunch launch = launch_;
      launch.schedule = schedule(launch.q, launch.k);
      launch.own_gradient = d_queries;
      launch.bias_gradient = d_bias;
      in_.kernels.backward(call_.stream(), launch, tiles(launch.by_key));
    }
    if (!d_keys.empty() || !d_values.empty())
      launch_by_key(launch_);
  }

  Call call_;
  AttentionOperands in_;
  AttentionLaunch& launch_;
};

} // namespace

void ops::declare_operands(Call& call, const Named& q, const Named& k, const Named& v, int rank,
                           int k_rank) {
  call.input(q, rank);
  call.input(k, k_rank);
  call.input(v, rank);
  call.check_same_dtype(q, k);
  call.check_same_dtype(q, v);
}

AttentionProblem::AttentionProblem(AttentionPlan plan)
    : plan_(std::make_shared<AttentionPlan>(std::move(plan))) {}

AttentionResult AttentionProblem::infer() const {
  return Pass(*plan_, Call::inferring(plan_->name)).forward(true);
}

void AttentionProblem::validate(const Stream& stream) const {
  Call call = Call::validating(plan_->name, stream);
  plan_->declare(call);
}

Tensor AttentionProblem::output(const Stream& stream) const {
  return Pass(*plan_, {plan_->name, stream}).forward(false).out;
}

AttentionResult AttentionProblem::forward(const Stream& stream) const {
  return Pass(*plan_, {plan_->name, stream}).forward(true);
}

void AttentionProblem::forward_into(const Stream& stream, const AttentionResult& result) const {
  Pass(*plan_, {plan_->name, stream, {result.out, result.log_sum_exp}})
      .forward(result.log_sum_exp.defined());
}

AttentionGradients AttentionProblem::backward(const Stream& stream, const AttentionResult& result,
                                              const Tensor& out_gradient) const {
  return Pass(*plan_, {plan_->name, stream}).backward(result, out_gradient);
}

void AttentionProblem::backward_into(const Stream& stream, const AttentionGradients& gradients,
                                     const AttentionResult& result,
                                     const Tensor& out_gradient) const {
  Pass(*plan_, {plan_->name, stream, {gradients.q, gradients.k, gradients.v, gradients.bias}})
      .backward(result, out_gradient, gradients.bias);
}

} // namespace serra
