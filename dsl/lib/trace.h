// Records what a kernel's body does, on this thread, as `tile` IR.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/dsl/pointer.h"

#include <fmt/format.h>

#include <list>

namespace serra::detail {

/// While a kernel is traced, unsigned integers have types of their own. `arith` takes only signless
/// ones, so casts surround its ops, and the finished kernel has neither those types nor the casts.
mlir::Type to_type(mlir::MLIRContext* context, DType dtype);
/// Of a scalar, of a tile's elements, or of what a pointer points to.
DType dtype_of_value(mlir::Value value);
Shape shape_of_value(mlir::Value value);
std::string describe(mlir::Value value);
std::string describe(const Shape& shape);

/// The body of a loop, a branch or a combiner, or the kernel's own.
struct Scope {
  /// A variable that was alive when the scope opened.
  struct Outer {
    Variable* variable; ///< Null once it has been destroyed.
    mlir::Value before;
    std::uint64_t before_scope;
    mlir::Value inside; ///< What it named as the body began.
    mlir::Value after;  ///< And as the body ended.
  };

  using Places = llvm::DenseMap<const Variable*, std::size_t>;

  std::uint64_t id;
  std::unique_ptr<mlir::Region> region;
  std::vector<Outer> outers;
  SourceLocation where;
  /// Where each live one is in `outers`.
  Places places;

  mlir::Block& block() const { return region->front(); }
};

class Trace : private mlir::OpBuilder::Listener {
public:
  /// These stop a C++ loop or a recursion that has no end, long before memory or the stack does.
  static constexpr int max_operations = 16384;
  static constexpr std::size_t max_nesting = 256;

  /// Starts recording on this thread.
  Trace(mlir::MLIRContext& context, bool allow_tf32, SourceLocation where);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() override;

  /// Null outside a kernel's body.
  static Trace* current();

  /// Each adds an argument to the kernel. `divisor` divides the integer, or the address in bytes.
  Tile add_scalar(DType dtype, int divisor = 1);
  /// A view's sizes and strides, `rank` of each, must be added next.
  Pointer add_pointer(DType dtype, int divisor, int rank = 0);
  Pointer pointer(mlir::Value address);

  /// The block that has those arguments.
  mlir::Block& entry() const { return scopes_.front().block(); }

  /// Gives a module with the kernel, or throws the first error that had to wait.
  mlir::OwningOpRef<mlir::ModuleOp> finish(std::string_view name, int warps);

  /// Throws a CompileError for the line that is being recorded.
  template <class... Arguments>
  [[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    fail_at(where_, fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  [[noreturn]] static void fail_at(const SourceLocation& where, std::string_view message);
  /// For a misuse that is found in a destructor.
  void fail_later(const SourceLocation& where, std::string_view message);
  void throw_late_error() const;

  /// What a variable names. It is an error if that is nothing, or is out of scope.
  mlir::Value value(const Variable& variable) const;
  bool is_usable(const Variable& variable) const;
  void bind(Variable& variable, mlir::Value value);
  Tile tile(mlir::Value value);

  /// The parts of a pointer: a scalar address, and offsets from it that may be undefined.
  mlir::Value base(const Pointer& pointer) const { return value(pointer.base_); }
  static const Tile& offsets(const Pointer& pointer) { return pointer.offsets_; }

  /// Starts recording into a new block. With `carries`, each outer variable names an argument of
  /// it, after those of `leading`.
  Scope& open(mlir::TypeRange leading, bool carries);
  /// Ends the innermost scope, and sets its outer variables back.
  Scope close();
  /// The line that made a value, or that made what a loop carries in as it.
  mlir::tile::SourceLine origin(mlir::Value value) const;
  /// Closes scopes down to and including `id`, if that is open, after an error.
  void abandon(std::uint64_t id);

  /// Variables call these as they come and go.
  void enrol(Variable& variable);
  void forget(Variable& variable);

  mlir::tile::Emitter b;
  const bool allow_tf32;

private:
  friend class At;
  mlir::Value add_argument(mlir::Type type, int divisor);
  void notifyOperationInserted(mlir::Operation*, mlir::OpBuilder::InsertPoint) override {
    ++operations_;
  }

  Trace* enclosing_;
  std::list<Scope> scopes_;
  std::vector<mlir::NamedAttrList> argument_facts_;
  Variable* variables_ = nullptr;
  SourceLocation where_;
  int depth_ = 0;
  int operations_ = 0;
  std::string late_error_;
};

/// Reaches the trace from an operation, and records under the user's line. Operations that are
/// built from others keep the line of the outermost.
class At {
public:
  /// Keeps the line of the operation before, for operators that cannot learn their own.
  At();
  explicit At(const SourceLocation& where);
  explicit At(const Operand& operand) : At(operand.where()) {}
  At(const At&) = delete;
  At& operator=(const At&) = delete;
  ~At() { --trace_->depth_; }

  Trace* operator->() const { return trace_; }
  Trace& operator*() const { return *trace_; }

private:
  Trace* trace_;
};

} // namespace serra::detail
