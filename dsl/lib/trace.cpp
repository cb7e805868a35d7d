#include "dsl/lib/trace.h"

#include "serra/runtime/error.h"

#include <fmt/ranges.h>

#include <atomic>

namespace serra::detail {
namespace {

thread_local Trace* current_trace = nullptr;

/// Never reused, so that a tile which outlives its kernel is known for one.
std::atomic<std::uint64_t> next_scope_id = 1;

std::string located(const SourceLocation& where, std::string_view message) {
  return fmt::format("{}:{}: {}", where.file_name(), where.line(), message);
}

mlir::Location to_location(mlir::MLIRContext* context, const SourceLocation& where) {
  return mlir::FileLineColLoc::get(context, where.file_name(), where.line(), where.column());
}

void erase_signs(mlir::func::FuncOp kernel) {
  mlir::tile::retypeElements(kernel, [](mlir::Type type) -> mlir::Type {
    return type.isUnsignedInteger()
               ? mlir::IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth())
               : type;
  });
  kernel.walk([](mlir::UnrealizedConversionCastOp cast) {
    cast.replaceAllUsesWith(cast.getInputs());
    cast.erase();
  });
}

} // namespace

mlir::Type to_type(mlir::MLIRContext* context, DType dtype) {
  mlir::Builder b(context);
  const DTypeInfo& info = info_of(dtype);
  switch (info.kind) {
  case DTypeKind::boolean:
    return b.getI1Type();
  case DTypeKind::integer:
    return b.getIntegerType(8 * info.bytes);
  case DTypeKind::unsigned_integer:
    return b.getIntegerType(8 * info.bytes, /*isSigned=*/false);
  case DTypeKind::e4m3:
    return b.getType<mlir::Float8E4M3FNType>();
  case DTypeKind::e5m2:
    return b.getType<mlir::Float8E5M2Type>();
  case DTypeKind::bfloat:
    return b.getBF16Type();
  case DTypeKind::ieee_float:
    return info.bytes == 2 ? b.getF16Type() : info.bytes == 4 ? b.getF32Type() : b.getF64Type();
  }
  throw InternalError(fmt::format("{} has no type in MLIR", info.name));
}

DType dtype_of_value(mlir::Value value) {
  auto pointer = mlir::dyn_cast<mlir::tile::PointerType>(value.getType());
  mlir::Type element = pointer ? pointer.getElementType() : getElementTypeOrSelf(value);
  const std::optional<DType> dtype = find_dtype(
      [&](const DTypeInfo& info) { return element == to_type(value.getContext(), info.dtype); });
  if (!dtype)
    throw InternalError(fmt::format("{} has no dtype", mlir::tile::describeTile(value.getType())));
  return *dtype;
}

Shape shape_of_value(mlir::Value value) {
  return mlir::tile::isTile(value) ? mlir::tile::shapeOf(value).vec() : Shape();
}

std::string describe(mlir::Value value) {
  if (mlir::isa<mlir::tile::PointerType>(value.getType()))
    return fmt::format("a pointer to {}", to_string(dtype_of_value(value)));
  return mlir::tile::describeTile(value.getType());
}

std::string describe(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Variable::Variable(const Variable& other) {
  *this = other;
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it copies only plain fields.
Variable& Variable::operator=(const Variable& other) {
  value_ = other.value_;
  scope_ = other.scope_;
  if (current_trace)
    current_trace->enrol(*this);
  return *this;
}

Variable::~Variable() {
  if (link_)
    current_trace->forget(*this);
}

Trace::Trace(mlir::MLIRContext& context, bool allow_tf32, SourceLocation where)
    : b(to_location(&context, where), &context), allow_tf32(allow_tf32),
      enclosing_(std::exchange(current_trace, this)), where_(where) {
  context.loadDialect<mlir::func::FuncDialect, mlir::tile::TileDialect>();
  b.setListener(this);
  open({}, /*carries=*/false);
}

Trace::~Trace() {
  for (Variable* variable = variables_; variable; variable = variable->next_)
    variable->link_ = nullptr;
  // Inner scopes use the values of outer ones.
  while (!scopes_.empty())
    scopes_.pop_back();
  current_trace = enclosing_;
}

Trace* Trace::current() {
  return current_trace;
}

mlir::Value Trace::add_argument(mlir::Type type, int divisor) {
  mlir::NamedAttrList& facts = argument_facts_.emplace_back();
  if (divisor > 1)
    facts.set(mlir::tile::kDivisibilityAttr, b.getI32IntegerAttr(divisor));
  return scopes_.front().block().addArgument(type, b.getLoc());
}

Tile Trace::add_scalar(DType dtype, int divisor) {
  return tile(add_argument(to_type(b.getContext(), dtype), divisor));
}

Pointer Trace::add_pointer(DType dtype, int divisor, int rank) {
  auto type = mlir::tile::PointerType::get(b.getContext(), to_type(b.getContext(), dtype));
  const mlir::Value address = add_argument(type, divisor);
  if (rank > 0)
    argument_facts_.back().set(mlir::tile::kRankAttr, b.getI32IntegerAttr(rank));
  return pointer(address);
}

Pointer Trace::pointer(mlir::Value address) {
  Pointer result;
  bind(result.base_, address);
  return result;
}

mlir::OwningOpRef<mlir::ModuleOp> Trace::finish(std::string_view name, int warps) {
  throw_late_error();
  if (scopes_.size() > 1)
    fail_at(scopes_.back().where, "this loop was begun and never finished");
  Scope& body = scopes_.front();
  b.setLoc(to_location(b.getContext(), body.where));
  mlir::func::ReturnOp::create(b);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  auto kernel =
      mlir::func::FuncOp::create(b, name, b.getFunctionType(body.block().getArgumentTypes(), {}));
  kernel.getBody().takeBody(*body.region);
  erase_signs(kernel);
  kernel->setAttr(mlir::tile::kWarpsAttr, b.getI32IntegerAttr(warps));
  kernel.setAllArgAttrs(llvm::map_to_vector(argument_facts_, [&](const mlir::NamedAttrList& facts) {
    return facts.getDictionary(b.getContext());
  }));
  return module;
}

void Trace::fail_at(const SourceLocation& where, std::string_view message) {
  throw CompileError(located(where, message));
}

void Trace::fail_later(const SourceLocation& where, std::string_view message) {
  if (late_error_.empty())
    late_error_ = located(where, message);
}

void Trace::throw_late_error() const {
  if (!late_error_.empty())
    throw CompileError(late_error_);
}

bool Trace::is_usable(const Variable& variable) const {
  return llvm::any_of(scopes_, [&](const Scope& scope) { return scope.id == variable.scope_; });
}

mlir::Value Trace::value(const Variable& variable) const {
  // An earlier misuse is the cause of whatever follows it.
  throw_late_error();
  if (!variable.defined())
    fail("this tile or view has not been given a value");
  if (!is_usable(variable))
    fail("this tile or view was made inside a loop, branch or kernel that has ended; to carry it "
         "out, give the variable a value of the same shape before that begins");
  return mlir::Value::getFromOpaquePointer(variable.value_);
}

void Trace::bind(Variable& variable, mlir::Value value) {
  variable.value_ = value.getAsOpaquePointer();
  variable.scope_ = scopes_.back().id;
  enrol(variable);
}

Tile Trace::tile(mlir::Value value) {
  Tile result;
  bind(result, value);
  return result;
}

void Trace::enrol(Variable& variable) {
  if (variable.link_)
    return;
  variable.next_ = std::exchange(variables_, &variable);
  variable.link_ = &variables_;
  if (variable.next_)
    variable.next_->link_ = &variable.next_;
}

void Trace::forget(Variable& variable) {
  *variable.link_ = variable.next_;
  if (variable.next_)
    variable.next_->link_ = variable.link_;
  for (Scope& scope : scopes_) {
    if (const auto place = scope.places.find(&variable); place != scope.places.end()) {
      scope.outers[place->second].variable = nullptr;
      scope.places.erase(place);
      fail_later(scope.where, "this body destroys a tile that was made before it, as changing a "
                              "view's rank, or moving to or growing a container does; assign to "
                              "each element instead");
    }
  }
}

Scope& Trace::open(mlir::TypeRange leading, bool carries) {
  if (scopes_.size() > max_nesting)
    fail("loops and branches may nest at most {} deep", max_nesting);
  Scope scope{next_scope_id++, std::make_unique<mlir::Region>(), {}, where_, Scope::Places()};
  mlir::Block& block = scope.region->emplaceBlock();
  for (mlir::Type type : leading)
    block.addArgument(type, b.getLoc());
  for (Variable* variable = variables_; variable; variable = variable->next_) {
    if (!is_usable(*variable))
      continue;
    auto before = mlir::Value::getFromOpaquePointer(variable->value_);
    scope.outers.push_back({variable, before, variable->scope_, before});
  }
  // Oldest first, so that the IR lists variables as the source does.
  std::ranges::reverse(scope.outers);
  scope.places.reserve(scope.outers.size());
  for (auto [place, outer] : llvm::enumerate(scope.outers))
    scope.places[outer.variable] = place;
  Scope& opened = scopes_.emplace_back(std::move(scope));
  for (Scope::Outer& outer : opened.outers) {
    if (!carries)
      break;
    outer.inside = block.addArgument(outer.before.getType(), b.getLoc());
    bind(*outer.variable, outer.inside);
  }
  b.setInsertionPointToEnd(&block);
  return opened;
}

Scope Trace::close() {
  for (Scope::Outer& outer : scopes_.back().outers) {
    outer.after = outer.inside;
    if (!outer.variable)
      continue;
    if (is_usable(*outer.variable))
      outer.after = mlir::Value::getFromOpaquePointer(outer.variable->value_);
    else
      fail_later(scopes_.back().where, "this body leaves an earlier tile with no usable value");
    outer.variable->value_ = outer.before.getAsOpaquePointer();
    outer.variable->scope_ = outer.before_scope;
  }
  // What a variable with no earlier value was given depends on whether the body ran.
  for (Variable* variable = variables_; variable; variable = variable->next_)
    if (!scopes_.back().places.contains(variable))
      variable->scope_ = scopes_.back().id;
  Scope closed = std::move(scopes_.back());
  scopes_.pop_back();
  b.setInsertionPointToEnd(&scopes_.back().block());
  return closed;
}

mlir::tile::SourceLine Trace::origin(mlir::Value value) const {
  for (const Scope& scope : llvm::reverse(scopes_))
    for (const Scope::Outer& outer : scope.outers)
      if (outer.inside == value)
        value = outer.before;
  return mlir::tile::sourceLine(value.getLoc());
}

void Trace::abandon(std::uint64_t id) {
  while (llvm::any_of(scopes_, [&](const Scope& scope) { return scope.id == id; }))
    close();
}

At::At() : At(current_trace ? current_trace->where_ : SourceLocation::current()) {}

At::At(const SourceLocation& where) : trace_(current_trace) {
  if (!trace_)
    Trace::fail_at(where, "tiles exist only inside the body of a kernel");
  // Not where they are counted, as nothing may be thrown through MLIR's frames.
  if (trace_->operations_ > Trace::max_operations)
    Trace::fail_at(trace_->depth_ > 0 ? trace_->where_ : where,
                   fmt::format("the kernel has more than {} operations; a C++ loop repeats its "
                               "body in the kernel, and a loop over a range does not",
                               Trace::max_operations));
  if (trace_->depth_++ > 0)
    return;
  trace_->where_ = where;
  trace_->b.setLoc(to_location(trace_->b.getContext(), where));
}

} // namespace serra::detail
