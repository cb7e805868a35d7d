#include "python/binding/tables.h"

#include "python/binding/framework.h"

namespace serra::python {
namespace {

constexpr const char* capsule_name = "serra.EmbeddingTables";

EmbeddingTables& unwrap(PyObject* capsule) {
  return *static_cast<EmbeddingTables*>(checked(PyCapsule_GetPointer(capsule, capsule_name)));
}

/// Calls `work(tables, stream)` without the GIL.
void run(PyObject* capsule, const auto& work) {
  EmbeddingTables& tables = unwrap(capsule);
  const Stream stream = current_stream(tables.device());
  without_gil([&] { work(tables, stream); });
}

EmbeddingOptions options_of(PyObject* options) {
  const auto text = [&](const char* name) { return field<std::string>(options, name); };
  const auto features = field<std::vector<i64>>(options, "feature_tables");
  return {.feature_tables = {features.begin(), features.end()},
          .pooling = parse_pooling(text("pooling")),
          .precision = parse_table_precision(text("precision")),
          .output = field<DType>(options, "output"),
          .bounds = parse_bounds_mode(text("bounds")),
          .optimizer = parse_table_optimizer(text("optimizer")),
          .learning_rate = field<double>(options, "learning_rate"),
          .eps = field<double>(options, "eps"),
          .stochastic_rounding = field<bool>(options, "stochastic_rounding"),
          .seed = field<i64>(options, "seed")};
}

Bags bags_of(const BagsTuple& bags) {
  const auto& [indices, offsets, weights, batch_sizes] = bags;
  return {indices, offsets, weights, batch_sizes};
}

} // namespace

Object make_tables(const Tensor& beside, const std::vector<std::tuple<i64, i64>>& shapes,
                   PyObject* options) {
  std::vector<TableShape> sizes;
  sizes.reserve(shapes.size());
  for (const auto& [rows, width] : shapes)
    sizes.push_back({rows, width});
  const EmbeddingOptions chosen = options_of(options);
  const Stream stream = current_stream(beside.device());
  std::unique_ptr<EmbeddingTables> tables;
  without_gil([&] { tables = std::make_unique<EmbeddingTables>(stream, sizes, chosen); });
  return own(
      PyCapsule_New(tables.release(), capsule_name, [](PyObject* self) { delete &unwrap(self); }));
}

std::vector<Tensor> tables_views(PyObject* tables) {
  std::vector<Tensor> views(unwrap(tables).shapes().size());
  for (int number = 0; Tensor& view : views)
    view = unwrap(tables).table(number++);
  return views;
}

Object tables_arguments(PyObject* tables) {
  const auto convert = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::monostate>)
      return to_python(Tensor());
    else
      return to_python(value);
  };
  Object dict = own(PyDict_New());
  for (const auto& [name, value] : unwrap(tables).lookup_arguments())
    if (PyDict_SetItemString(dict.get(), name.c_str(), std::visit(convert, value).get()) != 0)
      throw PythonError{};
  return dict;
}

void tables_set_learning_rate(PyObject* tables, double rate) {
  run(tables, [&](EmbeddingTables& self, const Stream&) { self.set_learning_rate(rate); });
}

void tables_forward(PyObject* tables, const BagsTuple& bags, const Tensor& out) {
  run(tables, [&](EmbeddingTables& self, const Stream& stream) {
    self.forward_into(stream, out, bags_of(bags));
  });
}

void tables_backward(PyObject* tables, const BagsTuple& bags, const Tensor& gradient) {
  run(tables, [&](EmbeddingTables& self, const Stream& stream) {
    self.backward(stream, bags_of(bags), gradient);
  });
}

void tables_weights_gradient(PyObject* tables, const BagsTuple& bags, const Tensor& gradient,
                             const Tensor& out) {
  run(tables, [&](EmbeddingTables& self, const Stream& stream) {
    self.weights_gradient(stream, bags_of(bags), gradient, out);
  });
}

NamedTensors tables_state(PyObject* tables) {
  TensorFile file;
  run(tables, [&](EmbeddingTables& self, const Stream& stream) { file = self.state(stream); });
  return {file.tensors.begin(), file.tensors.end()};
}

void tables_restore(PyObject* tables, const NamedTensors& state) {
  run(tables, [&](EmbeddingTables& self, const Stream& stream) {
    TensorFile file = self.state(stream);
    for (const auto& [name, tensor] : state)
      file.tensors[name] = tensor;
    self.restore(stream, file);
  });
}

RowUpdate row_update_of(PyObject* settings) {
  return {.optimizer = parse_table_optimizer(field<std::string>(settings, "optimizer")),
          .learning_rate = field<double>(settings, "learning_rate"),
          .eps = field<double>(settings, "eps"),
          .stochastic_rounding = field<bool>(settings, "stochastic_rounding"),
          .seed = field<i64>(settings, "seed"),
          .step = field<i64>(settings, "step")};
}

void update_table(const Tensor& table, const Tensor& state, const Tensor& indices,
                  const Tensor& gradient, PyObject* settings) {
  const RowUpdate update = row_update_of(settings);
  const Stream stream = current_stream(table.device());
  without_gil([&] { update_rows(stream, table, state, indices, gradient, update); });
}

} // namespace serra::python
