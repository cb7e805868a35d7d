// Brings operands to the dtype and shape that an operation needs.
#pragma once

#include "dsl/lib/trace.h"

namespace serra::detail {

DType dtype_of_operand(Trace& trace, const Operand& operand);
Shape shape_of_operand(Trace& trace, const Operand& operand);

/// Its bits as `arith` takes them, and the result of `arith` as a value of `dtype`.
mlir::Value signless(Trace& trace, mlir::Value value);
mlir::Value with_sign(Trace& trace, mlir::Value value, DType dtype);

/// The signed integer of as many bytes.
DType signed_like(DType dtype);

/// 8-bit floats only hold numbers, and compute as f32.
inline DType computed_as(DType dtype) {
  return is_fp8(dtype) ? DType::f32 : dtype;
}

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

/// The address of one i32.
mlir::Value to_counter(Trace& trace, const Pointer& pointer);

/// The type of a scalar or tile. It is an error if no tile can have that shape.
mlir::Type tile_type(Trace& trace, DType dtype, const Shape& shape);

mlir::Value reshape_value(Trace& trace, mlir::Value value, const Shape& shape);
mlir::Value broadcast_value(Trace& trace, mlir::Value value, const Shape& shape);

/// An operand as a tile of its own dtype.
Tile as_tile(const Operand& x);

/// One of the parts of `size` positions into which an axis is cut.
Tile part_of(const Tile& x, int axis, i64 part, i64 size);

/// Marks the load or store that was recorded last.
void add_hint(Trace& trace, Cache hint);

/// `axis` counted from the first. It is an error unless it is one of `rank` axes.
int checked_axis(Trace& trace, int axis, int rank);

} // namespace serra::detail
