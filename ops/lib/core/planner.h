// What operators write their plans with: the usual requirements of arguments, and results. Each
// requirement's message names the argument, after the name of the operator.
#pragma once

#include "jit/lib/plan/routine.h"

namespace serra::ops {

using plan::Array, plan::Expr, plan::Exprs, plan::JaggedArray, plan::Series, plan::Sizes;
using plan::as_dtype, plan::as_real, plan::is_cpu, plan::list, plan::threads, plan::tile;
using plan::Host, plan::HostCall, plan::HostFunction, plan::Routine;
using Reading = plan::Check::Reading;

/// The dtypes that an argument may have.
enum class Types : std::uint8_t {
  floats,   ///< f32, f16 and bf16.
  integers, ///< i32 and i64.
  numbers,  ///< Both.
  masks,    ///< Floats and bool.
};

class Planner : public plan::Builder {
public:
  using Builder::Builder;

  // These declare an input, which no result may then overlap, and give it with its rank.

  /// Without a rank, it may have any but 0.
  Array input(const Array& tensor, std::optional<int> rank, Types types = Types::floats);
  /// Of exactly this dtype and shape.
  Array input(const Array& tensor, const Expr& dtype, const Sizes& shape);
  /// Offsets that stay within `rows`, and describe as many segments as any declared before.
  Array offsets(const Array& tensor, const Expr& rows = INT64_MAX);
  JaggedArray jagged(const Array& values, const Array& offsets, std::optional<int> rank,
                     Types types = Types::floats);
  /// Lengths that repeat what `actual` says. A caller may leave them out.
  void repeated_lengths(const Array& lengths, const Series& actual);
  void repeated_offsets(const Array& offsets, const Series& actual);

  /// An integer that is at least 1, and one that is at least 0.
  Expr bound(std::string_view name);
  Expr count(std::string_view name);

  void require_same_dtype(const Array& a, const Array& b);
  void require_same_shape(const Array& a, const Array& b);
  void require_same_size(const Array& a, int a_axis, const Array& b, int b_axis);
  /// Axis 0 has one position for each segment of the declared offsets.
  void require_batch(const Array& dense);
  /// The offsets count the elements of square blocks, or of blocks of these sizes.
  void check_squares(const Array& offsets);
  void check_blocks(const Array& offsets, const Series& rows, const Series& columns);

  Array output(const Expr& dtype, const Sizes& shape, int position = 0);
  /// How many rows the caller's output has, or if there is none, as many as can be.
  Expr given_rows() const;
  /// The rows of an output that the offsets divide. Only a new one makes a GPU wait; the caller's
  /// own may have rows to spare, and an inferred one has none.
  Expr last_offset(const Array& offsets);
  /// A result that is absent if the caller does not want it.
  Array gradient(int position, const std::string& of, const Expr& dtype, const Sizes& shape);
  Array gradient(int position, const Array& of) {
    return gradient(position, of.name, of.dtype, of.shape);
  }

  void fill(const Array& out, int value) { call(Host::Kind::work, "fill", {out, value}); }
  /// Adds the steps of `body` for where `out` is present, and there is something to write or check.
  void filling(const Array& out, const std::function<void()>& body);

private:
  std::optional<Array> first_offsets_;
};

/// Whether to use TF32. Where allowing it cannot matter, both settings share one kernel.
inline Expr uses_tf32(const Expr& allowed, const Expr& dtype) {
  return allowed && !is_cpu() && dtype == DType::f32;
}

/// For a pass that is no operator of the registry.
const Routine& define_routine(std::string name, std::vector<std::string> parameters,
                              std::function<void(Planner&)> body);

} // namespace serra::ops
