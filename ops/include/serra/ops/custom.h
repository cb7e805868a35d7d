// Your own kernels as an operator. It then works wherever Serra's do: in `find_operator`, graphs,
// exports and `torch.ops.serra`.
//
// A pass is described once, with sizes that stand for those of any call:
//
//     register_operator({
//         .schema = "scale(Tensor x, float by) -> Tensor",
//         .forward = [](OperatorPlan& op) {
//           const SymTensor x = op.tensor("x", 1), y = op.output(x.dtype(), {x.size(0)});
//           op.launch(scale_kernel, {ceil_div(x.size(0), 1024)}, {x, y, op.scalar("by")});
//         }});
#pragma once

#include "serra/jit/kernel.h"
#include "serra/ops/registry.h"

namespace serra {

namespace detail {
class PlanAccess;
} // namespace detail

/// An integer, a truth or a dtype that is known only in a call. Division rounds down.
class SERRA_API SymInt {
public:
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  SymInt(T value) : SymInt(constant(static_cast<i64>(value))) {}

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define SERRA_SYMBOLIC(symbol)                                                                     \
  friend SERRA_API SymInt operator symbol(const SymInt& a, const SymInt& b)
  // NOLINTEND(bugprone-macro-parentheses)
  SERRA_SYMBOLIC(+);
  SERRA_SYMBOLIC(-);
  SERRA_SYMBOLIC(*);
  SERRA_SYMBOLIC(/);
  SERRA_SYMBOLIC(%);
  SERRA_SYMBOLIC(==);
  SERRA_SYMBOLIC(!=);
  SERRA_SYMBOLIC(<);
  SERRA_SYMBOLIC(<=);
  SERRA_SYMBOLIC(>);
  SERRA_SYMBOLIC(>=);
  SERRA_SYMBOLIC(&&);
  SERRA_SYMBOLIC(||);
#undef SERRA_SYMBOLIC
  SymInt operator!() const { return *this == 0; }
  friend SERRA_API SymInt ceil_div(const SymInt& a, const SymInt& b);
  friend SERRA_API SymInt minimum(const SymInt& a, const SymInt& b);
  friend SERRA_API SymInt maximum(const SymInt& a, const SymInt& b);
  friend SERRA_API SymInt select(const SymInt& condition, const SymInt& a, const SymInt& b);
  /// The least that is at least `size`, for the size of a tile.
  friend SERRA_API SymInt next_power_of_2(const SymInt& size);

private:
  friend class detail::PlanAccess;
  explicit SymInt(std::shared_ptr<void> state) : state_(std::move(state)) {}
  static SymInt constant(i64 value);

  std::shared_ptr<void> state_;
};

/// An argument, a result or scratch memory. A negative axis counts from the last.
class SERRA_API SymTensor {
public:
  SymInt dtype() const;
  SymInt size(int axis) const;
  /// A tensor that a kernel takes as a `Ptr` must be packed along each axis whose stride the pass
  /// has not asked for. Graphs and PyTorch copy one that is not.
  SymInt stride(int axis) const;
  /// False for a `Tensor?` that is None.
  SymInt present() const;

private:
  friend class detail::PlanAccess;
  explicit SymTensor(std::shared_ptr<void> state) : state_(std::move(state)) {}

  std::shared_ptr<void> state_;
};

struct SymJagged {
  SymTensor values, offsets;
};

/// The bits of a double that is known only in a call.
struct SymReal {
  SymInt bits;
};

/// What a launch passes for one parameter.
using SymArgument = std::variant<SymInt, SymReal, double, SymTensor, SymJagged, std::nullopt_t>;

/// `jagged_grid` for a call.
inline SymInt jagged_grid(const SymJagged& jagged, const SymInt& height) {
  return jagged.values.size(0) / height + jagged.offsets.size(0);
}

/// Records a pass. Its function may run several times, and must record the same each time.
class SERRA_API OperatorPlan {
public:
  /// A tensor of the schema, which must have this rank. A backward pass also has "grad", the
  /// gradient of the output, and the forward pass's "output" and "saved".
  SymTensor tensor(std::string_view name, int rank);
  /// Two of them. Every call checks the offsets, on a GPU within the next launch.
  SymJagged jagged(std::string_view values, std::string_view offsets, int rank);
  /// An int or a bool of the schema, to compute with.
  SymInt integer(std::string_view name) const;
  /// Any number of the schema, to pass to a kernel.
  SymArgument scalar(std::string_view name) const;
  SymInt is_cpu() const;

  /// Otherwise a call throws an ArgumentError with this message.
  void require(const SymInt& condition, std::string_view message);

  // The pass must write every element of these. They start undefined.

  /// The schema's next output.
  SymTensor output(const SymInt& dtype, const std::vector<SymInt>& shape);
  /// One more result of the forward pass, which only the backward pass reads.
  SymTensor saved(const SymInt& dtype, const std::vector<SymInt>& shape);
  /// In a backward pass, that of a differentiable argument. It is scratch if nobody wants it.
  SymTensor gradient(const SymTensor& argument);
  SymTensor scratch(const SymInt& dtype, const std::vector<SymInt>& shape);

  void launch(const Kernel& kernel, const std::vector<SymInt>& grid,
              const std::vector<SymArgument>& arguments, const LaunchOptions& options = {});
  /// The launches and requirements of `body` count only where the condition holds.
  void when(const SymInt& condition, const std::function<void()>& body);

private:
  friend class detail::PlanAccess;
  struct State;
  explicit OperatorPlan(State& state) : state_(state) {}

  State& state_;
};

struct CustomOperator {
  /// See Schema. It starts with a Tensor, and has at most 24 parameters and 3 outputs.
  std::string schema;
  std::function<void(OperatorPlan&)> forward;
  /// Up to four tensors of an operator with one output.
  std::vector<std::string> differentiable = {};
  std::function<void(OperatorPlan&)> backward = nullptr;
};

/// Adds it for the rest of the process. Any thread may call this, and so may a global's
/// initialiser. Throws ArgumentError if the name is taken, or if a pass does not suit the schema or
/// its kernels.
SERRA_API const Operator& register_operator(const CustomOperator& definition);

} // namespace serra
