#include "tests/ops/attempt.h"

namespace serra::test {
namespace {

Tensor poisoned_in(Layout layout, const Stream& stream, DType dtype, Dims shape) {
  int last = shape.size() - 1;
  if (layout == Layout::transposed) {
    std::swap(shape[0], shape[last]);
    return poisoned(stream, dtype, shape).transpose(0, last);
  }
  if (layout == Layout::contiguous)
    return poisoned(stream, dtype, shape);
  shape[last] *= 2;
  return poisoned(stream, dtype, shape).slice(last, 1, shape[last], 2);
}

Tensor place(Layout layout, const Stream& stream, const Tensor& host) {
  Tensor placed = poisoned_in(layout, stream, host.dtype(), host.shape());
  copy(stream, placed, host);
  return placed;
}

std::map<std::string, Argument> place(Layout layout, const Stream& stream,
                                      std::map<std::string, Argument> arguments) {
  for (auto& [name, argument] : arguments)
    if (auto* tensor = std::get_if<Tensor>(&argument))
      *tensor = place(layout, stream, *tensor);
  return arguments;
}

} // namespace

Attempt::Attempt(const Stream& stream, const Problem& problem, Layout layout)
    : stream(stream), op(find_operator(problem.op)),
      arguments(op.schema, place(layout, stream, problem.arguments)),
      upstream(place(layout, stream, problem.upstream)), results(op.infer(arguments)) {
  if (op.measure)
    results.outputs[0] = upstream;
  for (Tensor& output : results.outputs)
    output = poisoned_in(layout, stream, output.dtype(), output.shape());
  for (const std::string& name : op.differentiable)
    gradients[name] = poisoned_in(layout, stream, upstream.dtype(), problem.tensor(name).shape());
}

std::map<std::string, Values> Attempt::run() const {
  forward();
  if (op.backward)
    op.backward(stream, arguments, results, upstream, gradients);
  std::map<std::string, Values> written;
  for (const Tensor& output : results.outputs)
    written.emplace("out." + std::to_string(written.size()), download(output));
  for (const auto& [name, gradient] : gradients)
    written[name] = download(gradient);
  return written;
}

void check_problem(const Stream& stream, const std::string& op, const Sizes& sizes, Layout layout) {
  CAPTURE(op, sizes.dtype, sizes.bound, sizes.width, sizes.other_width, sizes.spare, layout);
  INFO("lengths " << (sizes.lengths.size() < 20 ? Catch::Detail::stringify(sizes.lengths) : "..."));
  Problem problem = make_problem(op, sizes);
  Attempt attempt(stream, problem, layout);
  CHECK(attempt.results.outputs[0].shape() == problem.upstream.shape());
  attempt.validate();
  auto written = attempt.run();
  CHECK(written.size() == problem.expected.size());
  for (const auto& [name, expected] : problem.expected) {
    CAPTURE(name);
    const Values& actual = written.at(name);
    double limit = attempt.op.exact ? 0 : tolerance(sizes.dtype, sizes.allow_tf32);
    CHECK(relative_error(actual, expected) <= limit);
    auto keeps_zero = [](double got, double want) { return want != 0 || got == 0; };
    CHECK(std::ranges::equal(actual, expected, keeps_zero));
  }
}

} // namespace serra::test
