// FlatTables as a capsule, for the tables that FBGEMM's modules own.
#pragma once

#include "python/binding/tables.h"

namespace serra::python {

/// The fields of a FlatFeature, and those of Bags with the order of their blocks.
using FeatureTuple = std::tuple<i64, i64, i64, i64, i64, bool>;
using OrderedBags = std::tuple<Tensor, Tensor, Tensor, std::vector<i64>, std::vector<i64>>;

/// The choices are by name or by number. The tables are on the device of `beside`.
Object make_flat(const Tensor& beside, const std::vector<FeatureTuple>& features,
                 const std::string& pooling, const std::string& precision,
                 const std::string& bounds);
void flat_check_bounds(PyObject* tables, const OrderedBags& bags, const Tensor& count);
void flat_forward(PyObject* tables, const Tensor& weights, const OrderedBags& bags,
                  const Tensor& out);
/// Writes `weights_gradient`, if it is given, and then updates the tables.
void flat_backward(PyObject* tables, const Tensor& weights, const std::vector<Tensor>& states,
                   const OrderedBags& bags, const Tensor& gradient, const Tensor& weights_gradient,
                   PyObject* settings);
/// Writes those of the two gradients that are given.
void flat_gradients(PyObject* tables, const Tensor& weights, const OrderedBags& bags,
                    const Tensor& gradient, const Tensor& weights_gradient, const Tensor& out);

} // namespace serra::python
