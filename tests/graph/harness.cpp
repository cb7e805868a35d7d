#include "tests/graph/harness.h"

#include <numeric>

namespace serra::test {

Doubles::Doubles(const Dims& shape, const std::function<double(const Index&)>& element)
    : shape(shape), values(std::accumulate(shape.begin(), shape.end(), i64(1), std::multiplies())) {
  Index index(shape.size());
  for (double& value : values) {
    value = element(index);
    for (int axis = shape.size() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

double Doubles::operator[](const Index& index) const {
  i64 position = 0;
  for (int axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[index.size() - shape.size() + axis] % shape[axis];
  return values[position];
}

double sum_of(i64 depth, const std::function<double(i64)>& term) {
  double total = 0;
  for (i64 k = 0; k < depth; ++k)
    total += term(k);
  return total;
}

Size Harness::dimension(const std::string& name, i64 min, i64 max, i64 value,
                        const std::vector<i64>& hints) {
  values_[name] = value;
  return graph.dimension(name, min, max, hints);
}

Dims Harness::evaluate(const Sizes& shape) const {
  Dims dims;
  for (const Size& size : shape) {
    i64 total = size.constant();
    for (const Size::Term& term : size.terms())
      total += std::accumulate(term.names.begin(), term.names.end(), term.factor,
                               [&](i64 part, const auto& name) { return part * values_.at(name); });
    dims.push_back(total);
  }
  return dims;
}

Value Harness::input(DType dtype, const Sizes& shape, double low, double high) {
  return input(random_tensor({}, dtype, evaluate(shape), ++seed_, low, high), shape);
}

Value Harness::input(const Tensor& values, const Sizes& shape) {
  const std::string name = "x" + std::to_string(inputs.size());
  inputs[name] = values;
  return graph.input(name, values.dtype(),
                     shape.empty() ? Sizes(values.shape().begin(), values.shape().end()) : shape);
}

Value Harness::weight(DType dtype, const Sizes& shape, double low, double high) {
  const std::string name = "w" + std::to_string(weights.size());
  weights[name] = random_tensor({}, dtype, evaluate(shape), ++seed_, low, high);
  return graph.constant(name, dtype, shape);
}

JaggedValue Harness::jagged(DType dtype, i64 width, const std::vector<i64>& lengths, i64 spare) {
  const i64 rows = std::accumulate(lengths.begin(), lengths.end(), spare);
  const Size batch = dimension("B", 0, 16, std::ssize(lengths));
  const std::string name = "x" + std::to_string(inputs.size());
  inputs[name] = random_tensor({}, dtype, {rows, width}, ++seed_);
  inputs[name + ".offsets"] = offsets_of({}, lengths);
  return graph.jagged_input(name, dtype, {dimension("S", 0, 256, rows), width}, batch);
}

void Harness::output(const Value& value) {
  graph.output("y" + std::to_string(outputs_++), value);
}

NamedTensors Harness::inputs_on(const Stream& stream) const {
  NamedTensors moved = inputs;
  for (auto& [name, tensor] : moved)
    tensor = tensor.to(stream);
  return moved;
}

std::vector<Tensor> Harness::run(const Stream& stream, const CompileOptions& options) {
  const Model model = compile(graph, stream.device(), weights, options);
  report = model.report();
  // All ones are a NaN of every floating dtype.
  const Tensor arena = Tensor::full(stream, DType::i8, {i64(model.arena_bytes())}, -1);
  Context context(model, stream, Buffer::wrap(stream.device(), arena.data(), model.arena_bytes()));
  NamedTensors outputs;
  std::vector<Tensor> results;
  for (const TensorSpec& spec : model.outputs())
    results.push_back(outputs[spec.name] = poisoned(stream, spec.dtype, evaluate(spec.shape)));
  context.run_into(outputs, inputs_on(stream));
  stream.synchronize();
  return results;
}

void Harness::check(const Stream& stream, const std::vector<Doubles>& expected) {
  const std::vector<Tensor> results = run(stream);
  REQUIRE(results.size() == expected.size());
  for (std::size_t output = 0; output < results.size(); ++output) {
    CAPTURE(output);
    CHECK(results[output].shape() == expected[output].shape);
    CHECK(relative_error(download(results[output]), expected[output].values) <=
          tolerance(results[output].dtype()));
  }
}

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

} // namespace serra::test
