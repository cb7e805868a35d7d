// The operators by number, with their arguments as a tuple in the order of the schema.
#pragma once

#include "python/binding/calls.h"
#include "serra/ops/registry.h"

namespace serra::python {

using Names = std::vector<std::string>;

/// The library's come first, and then those that users have registered.
const Operator& operator_at(i64 number);

/// Each one's schema, its differentiable arguments, whether the size of its output may lie in the
/// elements of offsets, how many arguments autocast may cast, and the tensors whose elements its
/// backward pass reads, among which "output" stands for the forward pass's.
std::vector<std::tuple<std::string, Names, bool, i64, Names>> list_operators();

/// Checks arguments whose tensors are outlines: pairs of a dtype's name and a shape.
void check(i64 number, PyObject* values);
/// Gives the outputs, and if `saving`, then what the backward pass reads besides. They are made by
/// `empty(first argument, shape, strides, dtype's name)`, or if they have that argument's dtype by
/// `alike`, which takes no name.
std::vector<Object> forward(i64 number, PyObject* values, bool saving, PyObject* empty,
                            PyObject* alike);
/// Fills `gradients`, which has a tensor or None for each differentiable argument.
void backward(i64 number, PyObject* values, const std::vector<Tensor>& results,
              const Tensor& output_gradient, const std::vector<Tensor>& gradients);

/// The outlines of all of a forward pass's results, where sizes and integers may be any objects
/// that have arithmetic. `unknown()` makes a size that only the elements of offsets can tell.
Object outline(i64 number, PyObject* values, PyObject* unknown);

} // namespace serra::python
