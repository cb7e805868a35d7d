// Brings operands to the dtype and shape that an operation needs.
#pragma once

#include "dsl/lib/trace.h"

namespace serra::detail {

DType dtype_of_operand(Trace& trace, const Operand& operand);
Shape shape_of_operand(Trace& trace, const Operand& operand);

/// The dtype in which two operands meet.
DType common_dtype(Trace& trace, const Operand& a, const Operand& b);

/// The shape that operands broadcast to together.
Shape common_shape(Trace& trace, llvm::ArrayRef<Operand> operands);

/// An operand's value in its own dtype, or converted by the rules of `cast`.
mlir::Value to_value(Trace& trace, const Operand& operand);
mlir::Value to_value(Trace& trace, const Operand& operand, DType dtype);
mlir::Value to_value(Trace& trace, const Operand& operand, DType dtype, const Shape& shape);

/// An integer, or an integer tile of one element, as an i64 scalar. `role` names it in errors.
mlir::Value to_index(Trace& trace, const Operand& operand, std::string_view role);
/// The same for a bool.
mlir::Value to_condition(Trace& trace, const Operand& operand);
void require_bool(Trace& trace, const Operand& operand, std::string_view role);

/// The type of a scalar or tile. It is an error if no tile can have that shape.
mlir::Type tile_type(Trace& trace, DType dtype, const Shape& shape);

mlir::Value reshape_value(Trace& trace, mlir::Value value, const Shape& shape);
mlir::Value broadcast_value(Trace& trace, mlir::Value value, const Shape& shape);

/// `axis` counted from the first. It is an error unless it is one of `rank` axes.
int checked_axis(Trace& trace, int axis, int rank);

} // namespace serra::detail
