#include "python/binding/flat_tables.h"

#include "python/binding/framework.h"
#include "serra/ops/flat_tables.h"

namespace serra::python {
namespace {

constexpr const char* capsule_name = "serra.FlatTables";

FlatTables& unwrap(PyObject* capsule) {
  return *static_cast<FlatTables*>(checked(PyCapsule_GetPointer(capsule, capsule_name)));
}

/// Calls `work(tables, stream, bags)` without the GIL.
void run(PyObject* capsule, const OrderedBags& given, const auto& work) {
  const FlatTables& tables = unwrap(capsule);
  const auto bags = std::make_from_tuple<Bags>(given);
  const Stream stream = current_stream(bags.indices.device());
  without_gil([&] { work(tables, stream, bags); });
}

} // namespace

Object make_flat(const Tensor& beside, const std::vector<FeatureTuple>& features,
                 const std::string& pooling, const std::string& precision,
                 const std::string& bounds) {
  std::vector<FlatFeature> all;
  all.reserve(features.size());
  for (const FeatureTuple& each : features)
    all.push_back(std::make_from_tuple<FlatFeature>(each));
  const FlatOptions options{parse_pooling(pooling), parse_table_precision(precision),
                            parse_bounds_mode(bounds)};
  auto tables = std::make_unique<FlatTables>(current_stream(beside.device()), all, options);
  return own(
      PyCapsule_New(tables.release(), capsule_name, [](PyObject* self) { delete &unwrap(self); }));
}

void flat_check_bounds(PyObject* tables, const OrderedBags& bags, const Tensor& count) {
  run(tables, bags, [&](const FlatTables& self, const Stream& stream, const Bags& batch) {
    self.check_bounds(stream, batch, count);
  });
}

void flat_forward(PyObject* tables, const Tensor& weights, const OrderedBags& bags,
                  const Tensor& out) {
  run(tables, bags, [&](const FlatTables& self, const Stream& stream, const Bags& batch) {
    self.forward_into(stream, out, weights, batch);
  });
}

void flat_backward(PyObject* tables, const Tensor& weights, const std::vector<Tensor>& states,
                   const OrderedBags& bags, const Tensor& gradient, const Tensor& weights_gradient,
                   PyObject* settings) {
  const auto real = [&](const char* name) { return field<double>(settings, name); };
  RowUpdate update = row_update_of(settings);
  update.update = {.beta1 = real("beta1"),
                   .beta2 = real("beta2"),
                   .weight_decay = real("weight_decay"),
                   .decay_mode = parse_decay_mode(field<std::string>(settings, "decay_mode")),
                   .max_gradient = real("max_gradient"),
                   .max_norm = real("max_norm")};
  update.second_state = states.size() > 1 ? states[1] : Tensor();
  run(tables, bags, [&](const FlatTables& self, const Stream& stream, const Bags& batch) {
    if (weights_gradient.defined())
      self.weights_gradient(stream, weights, batch, gradient, weights_gradient, update.update);
    self.backward(stream, weights, states.empty() ? Tensor() : states[0], batch, gradient, update);
  });
}

void flat_gradients(PyObject* tables, const Tensor& weights, const OrderedBags& bags,
                    const Tensor& gradient, const Tensor& weights_gradient, const Tensor& out) {
  run(tables, bags, [&](const FlatTables& self, const Stream& stream, const Bags& batch) {
    if (weights_gradient.defined())
      self.weights_gradient(stream, weights, batch, gradient, weights_gradient);
    if (out.defined())
      self.tables_gradient(stream, batch, gradient, out);
  });
}

} // namespace serra::python
