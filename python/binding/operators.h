// The operators by number, with their arguments as a tuple in the order of the schema.
#pragma once

#include "python/binding/calls.h"

namespace serra::python {

/// The name of a dtype, and a shape.
using Outline = std::tuple<std::string_view, std::vector<i64>>;

/// Each one's schema, its differentiable arguments, and whether the size of its output may lie in
/// the elements of offsets.
std::vector<std::tuple<std::string, std::vector<std::string>, bool>> list_operators();

/// Checks arguments whose tensors are outlines.
void check(i64 number, PyObject* values);
/// Of the outputs, and if `saving`, then of what the backward pass reads besides.
std::vector<Outline> outline(i64 number, PyObject* values, bool saving);
/// Fills `results`, which have those outlines.
void forward(i64 number, PyObject* values, const std::vector<Tensor>& results);
/// Fills `gradients`, which has a tensor or None for each argument.
void backward(i64 number, PyObject* values, const std::vector<Tensor>& results,
              const Tensor& output_gradient, const std::vector<Tensor>& gradients);

} // namespace serra::python
