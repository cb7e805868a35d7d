// What holds of a model as a whole, of its constants, and of its calls into the registry.

#include "graph/lib/ir/Graph.h"
#include "serra/dsl/literal.h"

#include <cmath>

namespace mlir::graph {
namespace {

using serra::fail;

void checkOffsets(ArrayType type) {
  if (type.getRank() != 1 || (type.getDtype() != DType::i32 && type.getDtype() != DType::i64))
    fail("offsets must be i32 or i64 of shape [B + 1], got {}", type.str());
}

void checkDeclared(const Size& size, const Ranges& ranges) {
  for (const Size::Term& term : size.terms())
    for (const std::string& name : term.names)
      if (!ranges.find(name))
        fail("there is no dimension {}", name);
}

void checkType(ArrayType type, const Ranges& ranges) {
  if (type.getRank() > serra::max_rank)
    fail("{} has more than {} axes", type.str(), serra::max_rank);
  Size bytes = size_of(type.getDtype());
  for (const Size& size : type.getShape()) {
    checkDeclared(size, ranges);
    auto [low, high] = ranges.of(size);
    if (low < 0)
      fail("the size {} of {} can be negative", to_string(size), type.str());
    bytes *= std::max<int64_t>(high, 1);
  }
  if (bytes.constant() >= serra::graph::size_limit / 2)
    fail("{} can have 2^61 bytes or more", type.str());
}

void checkWindows(Value whole, int64_t axis, const Sizes& starts, ValueRange pieces,
                  const Ranges& ranges) {
  for (auto [start, piece] : llvm::zip(starts, pieces)) {
    checkDeclared(start, ranges);
    Size end = start + shapeOf(piece)[axis];
    if (ranges.of(start).low < 0 || ranges.of(shapeOf(whole)[axis] - end).low < 0)
      fail("positions {} to {} can lie outside axis {} of {}", to_string(start), to_string(end),
           axis, typeOf(whole).str());
  }
}

} // namespace

LogicalResult reportErrors(std::optional<Location> location, function_ref<void()> work) {
  try {
    work();
    return success();
  } catch (const std::exception& error) {
    return emitOptionalError(location, std::string(error.what()));
  }
}

ArrayType ArrayType::withSize(int64_t axis, const Size& size) const {
  Sizes shape = getShape();
  shape[axis] = size;
  return withShape(shape);
}

SmallVector<DType> dtypesOf(ValueRange values) {
  return llvm::map_to_vector(values, [](Value value) { return typeOf(value).getDtype(); });
}

Formula formulaOf(FormulaAttr epilogue) {
  return epilogue ? epilogue.getValue() : Formula();
}

FormulaAttr epilogueOf(MLIRContext* context, const Formula& formula) {
  return formula.is_identity() ? FormulaAttr() : FormulaAttr::get(context, formula);
}

bool isConstant(Value value) {
  return isa<ConstantOp, FillOp, PrecomputeOp>(value.getDefiningOp()) && is_static(shapeOf(value));
}

bool hasDynamicPosition(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<SliceOp, SplitOp>([](auto part) { return !part.getBegin().is_static(); })
      .Case([](InsertOp insert) { return !is_static(insert.getStarts()); })
      .Default(false);
}

/// Of the windows whose place is static, in the chain that ends at `last`.
static void checkDisjoint(InsertOp last) {
  std::vector<std::pair<int64_t, int64_t>> windows;
  for (InsertOp insert = last; insert; insert = insert.getDestination().getDefiningOp<InsertOp>()) {
    const Sizes starts = insert.getStarts();
    for (auto [start, input] : llvm::zip(starts, insert.getInputs())) {
      const Size length = shapeOf(input)[insert.getAxis()];
      if (insert.getAxis() == last.getAxis() && start.is_static() && length.is_static() &&
          length.constant() > 0)
        windows.emplace_back(start.constant(), start.constant() + length.constant());
    }
  }
  llvm::sort(windows);
  for (size_t i = 1; i < windows.size(); ++i)
    if (windows[i].first < windows[i - 1].second)
      fail("two windows of insert overlap at position {}", windows[i].first);
}

bool isView(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<SliceOp, TransposeOp, BroadcastOp>([](auto view) { return view.getView(); })
      .Default(false);
}

void checkBounds(Operation* op, const Ranges& ranges) {
  for (Value result : op->getResults())
    checkType(typeOf(result), ranges);
  if (auto slice = dyn_cast<SliceOp>(op))
    checkWindows(slice.getSource(), slice.getAxis(), {slice.getBegin()}, op->getResults(), ranges);
  if (auto split = dyn_cast<SplitOp>(op))
    checkWindows(split.getSource(), split.getAxis(), split.getStarts(), op->getResults(), ranges);
  if (auto insert = dyn_cast<InsertOp>(op))
    checkWindows(insert, insert.getAxis(), insert.getStarts(), insert.getInputs(), ranges);
  auto continues = [&](OpOperand& use) {
    return isa<InsertOp>(use.getOwner()) && use.getOperandNumber() == 0;
  };
  if (auto insert = dyn_cast<InsertOp>(op); insert && llvm::none_of(op->getUses(), continues))
    checkDisjoint(insert);
  if (auto input = dyn_cast<InputOp>(op); input && input.getDividesAttr())
    checkDeclared(input.getDividesAttr().getValue(), ranges);
}

std::vector<Dimension> ModelOp::getDimensions() {
  std::vector<Dimension> dimensions;
  for (DimOp dim : getOps<DimOp>())
    dimensions.push_back(dim.getDimension());
  return dimensions;
}

LogicalResult ModelOp::verifyRegions() {
  if (getVersion() != kVersion)
    return mlir::emitError(getLoc(), "the model is of version ")
           << getVersion() << ", but this build reads version " << kVersion;
  Ranges ranges(getDimensions());
  llvm::DenseSet<std::pair<OperationName, Attribute>> names;
  auto check = [&](Operation* op) {
    if (op->getDialect() != (*this)->getDialect() || isa<ModelOp>(op))
      fail("a model cannot hold {}", op->getName().getStringRef().str());
    if (isa<DimOp, InputOp, OutputOp>(op)) {
      auto name = cast<StringAttr>(*op->getInherentAttr("name"));
      if (!names.insert({op->getName(), name}).second)
        fail("there is already a {} called '{}'", op->getName().getStringRef().str(), name.str());
    }
    checkBounds(op, ranges);
  };
  WalkResult result = getBody()->walk<WalkOrder::PreOrder>(
      [&](Operation* op) -> WalkResult { return reportErrors(op->getLoc(), [&] { check(op); }); });
  return failure(result.wasInterrupted());
}

Dimension DimOp::getDimension() {
  return {getName().str(), getMin(), getMax(), getHints().value_or(ArrayRef<int64_t>()).vec()};
}

void DimOp::check() {
  check_dimension(getDimension());
}

void InputOp::check() {
  if (getDividesAttr())
    checkOffsets(getType());
}

void ConstantOp::check() {
  if (!is_static(getType().getShape()))
    fail("the constant '{}' must have a static shape, got {}", getName().str(), getType().str());
}

void FillOp::check() {
  double value = getValue();
  bool isWhole = value == std::trunc(value) && std::abs(value) <= 0x1p53;
  DType dtype = getType().getDtype();
  if (!is_floating(dtype) && !(isWhole && serra::Literal(static_cast<int64_t>(value)).fits(dtype)))
    fail("{} cannot hold {}", to_string(dtype), value);
}

LogicalResult PrecomputeOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getValues().getTypes() != getResultTypes())
    return emitOpError("must yield values of its result types");
  for (Operation& op : *getBody()) {
    auto isKnown = [&](Value value) {
      return (value.getParentBlock() == getBody() && is_static(shapeOf(value))) ||
             (value.getDefiningOp() && isConstant(value));
    };
    if (!llvm::all_of(op.getOperands(), isKnown) || !llvm::all_of(op.getResults(), isKnown) ||
        hasDynamicPosition(&op))
      return op.emitOpError("cannot be precomputed: it needs constants of static shape");
  }
  return success();
}

void RowMaskOp::check() {
  checkOffsets(getSource().getType());
  if (getType().getDtype() != DType::boolean || getType().getRank() != 1 || getMaxLength() < 0)
    fail("row_mask gives bool[rows] for a length of 0 or more, got {} and {}", getType().str(),
         getMaxLength());
}

std::map<std::string, serra::Argument> scalarsOf(DictionaryAttr scalars) {
  std::map<std::string, serra::Argument> arguments;
  for (NamedAttribute scalar : scalars) {
    serra::Argument& argument = arguments[scalar.getName().str()];
    if (auto flag = dyn_cast<BoolAttr>(scalar.getValue()))
      argument = flag.getValue();
    else if (auto whole = dyn_cast<IntegerAttr>(scalar.getValue());
             whole && whole.getType().isSignlessInteger(64))
      argument = whole.getInt();
    else if (auto real = dyn_cast<FloatAttr>(scalar.getValue()))
      argument = real.getValueAsDouble();
    else
      fail("the argument {} must be a tensor, an i64, a float or a bool", scalar.getName().str());
  }
  return arguments;
}

SmallVector<Type> CallOp::infer(StringRef callee, ArrayAttr names, ValueRange tensors,
                                DictionaryAttr scalars, const std::optional<Size>& rows) {
  const serra::Operator& op = serra::find_operator(callee);
  std::map<std::string, Typed> types;
  for (auto [name, tensor] : llvm::zip(names.getAsValueRange<StringAttr>(), tensors))
    if (!scalars.contains(name))
      types.emplace(name, typeOf(tensor).getTyped());
  if (types.size() != tensors.size() || names.size() != tensors.size())
    fail("{}: each argument needs a name of its own", op.schema.name());
  return llvm::map_to_vector(infer_outputs(op, types, scalarsOf(scalars), rows),
                             [&](const Typed& type) -> Type {
                               return ArrayType::get(names.getContext(), type.dtype, type.shape);
                             });
}

void CallOp::check() {
  bool hasRows = getNumResults() > 0 && rankOf(getResult(0)) > 0;
  SmallVector<Type> types = infer(getCallee(), getNames(), getTensors(), getScalars(),
                                  hasRows ? shapeOf(getResult(0))[0] : Size());
  auto describe = [](TypeRange list) {
    return llvm::join(llvm::map_range(list, [](Type type) { return cast<ArrayType>(type).str(); }),
                      ", ");
  };
  if (!llvm::equal(types, getResultTypes()))
    fail("{} gives {}, not {}", getCallee().str(), describe(types), describe(getResultTypes()));
}

Value CallOp::getTensor(StringRef name) {
  for (auto [given, tensor] : llvm::zip(getNames().getAsValueRange<StringAttr>(), getTensors()))
    if (given == name)
      return tensor;
  return {};
}

serra::Argument CallOp::getScalar(StringRef name) {
  if (getScalars().contains(name))
    return scalarsOf(getScalars()).at(name.str());
  return serra::find_operator(getCallee()).schema.parameter(name).default_value.value();
}

CallOp createCall(OpBuilder& builder, Location location, StringRef callee,
                  ArrayRef<std::pair<std::string, Value>> tensors,
                  const std::map<std::string, serra::Argument>& scalars,
                  const std::optional<Size>& rows) {
  NamedAttrList attributes;
  for (const auto& [name, scalar] : scalars)
    if (const auto* flag = std::get_if<bool>(&scalar))
      attributes.append(name, builder.getBoolAttr(*flag));
    else if (const auto* whole = std::get_if<int64_t>(&scalar))
      attributes.append(name, builder.getI64IntegerAttr(*whole));
    else if (const auto* real = std::get_if<double>(&scalar))
      attributes.append(name, builder.getF64FloatAttr(*real));
  DictionaryAttr dictionary = attributes.getDictionary(builder.getContext());
  ArrayAttr names =
      builder.getStrArrayAttr(SmallVector<StringRef>(llvm::make_first_range(tensors)));
  SmallVector<Value> values(llvm::make_second_range(tensors));
  return CallOp::create(builder, location, CallOp::infer(callee, names, values, dictionary, rows),
                        callee, names, values, dictionary);
}

} // namespace mlir::graph
