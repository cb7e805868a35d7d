// Embedding tables, which Python holds as a capsule.
#pragma once

#include "python/binding/calls.h"
#include "serra/ops/embedding.h"

namespace serra::python {

/// The indices, the offsets, per-sample weights or None, and the batch sizes if they vary.
using BagsTuple = std::tuple<Tensor, Tensor, Tensor, std::vector<i64>>;
using NamedTensors = std::vector<std::tuple<std::string, Tensor>>;

/// Zeros, on the device of `beside`. `options` is a dict of the fields of EmbeddingOptions.
Object make_tables(const Tensor& beside, const std::vector<std::tuple<i64, i64>>& shapes,
                   PyObject* options);

/// A view of each table.
std::vector<Tensor> tables_views(PyObject* tables);
/// A dict of the arguments with which `embedding_lookup` reads them.
Object tables_arguments(PyObject* tables);
void tables_set_learning_rate(PyObject* tables, double rate);

void tables_forward(PyObject* tables, const BagsTuple& bags, const Tensor& out);
void tables_backward(PyObject* tables, const BagsTuple& bags, const Tensor& gradient);
void tables_weights_gradient(PyObject* tables, const BagsTuple& bags, const Tensor& gradient,
                             const Tensor& out);

/// Copies on the host.
NamedTensors tables_state(PyObject* tables);
/// Replaces the parts of the state that are given, or changes nothing.
void tables_restore(PyObject* tables, const NamedTensors& state);

/// `update_rows`, with a dict of the fields of RowUpdate.
void update_table(const Tensor& table, const Tensor& state, const Tensor& indices,
                  const Tensor& gradient, PyObject* settings);
/// From a mapping with the names of its plain numbers and choices.
RowUpdate row_update_of(PyObject* settings);

} // namespace serra::python
