// Makes every function of a registry entry from an operator that is written against a Call.
#pragma once

#include "ops/lib/call.h"
#include "serra/ops/registry.h"

namespace serra::ops {

using Forward = void(Call& call, const Arguments& in);
/// Asks for gradients in the order of `Operator::differentiable`.
using Backward = void(Call& call, const Arguments& in, const Results& results, const Tensor& grad);

struct Traits {
  bool exact = false;
  /// Whether the size of the output may lie in the elements of offsets.
  bool measured = false;
};

template <Forward* forward>
Operator entry(std::string_view schema, Traits traits = {}) {
  static constexpr auto dry_run = [](Call call, const Arguments& in) {
    forward(call, in);
    return Results{call.outputs()};
  };
  static constexpr auto measure = [](const Stream& stream, const Arguments& in) {
    return dry_run(Call::validating(in.schema().name(), stream), in);
  };
  return {
      .schema = Schema(schema),
      .infer = [](const Arguments& in) { return dry_run(Call::inferring(in.schema().name()), in); },
      .measure = traits.measured ? +measure : nullptr,
      .validate = [](const Stream& stream, const Arguments& in) { measure(stream, in); },
      .forward =
          [](const Stream& stream, const Arguments& in, const Results& results) {
            Call call(in.schema().name(), stream, results.outputs);
            forward(call, in);
          },
      .exact = traits.exact,
  };
}

template <Forward* forward, Backward* backward>
Operator entry(std::string_view schema, const std::vector<std::string>& differentiable,
               Traits traits = {}) {
  static const auto& order = *new std::vector(differentiable);
  Operator op = entry<forward>(schema, traits);
  op.differentiable = differentiable;
  op.backward = [](const Stream& stream, const Arguments& in, const Results& results,
                   const Tensor& grad, const Gradients& gradients) {
    std::vector<Tensor> wanted;
    wanted.reserve(order.size());
    for (const std::string& name : order)
      wanted.push_back(gradients.contains(name) ? gradients.at(name) : Tensor());
    Call call(in.schema().name(), stream, std::move(wanted));
    backward(call, in, results, grad);
  };
  return op;
}

/// The dense product, the SLL operators other than attention, and the conversions.
std::vector<Operator> jagged_entries();
/// Group normalisation.
std::vector<Operator> dense_entries();
Operator embedding_entry();

} // namespace serra::ops
