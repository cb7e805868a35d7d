// What holds of a model as a whole, and the queries that the passes share.

#include "graph/lib/ir/Graph.h"

namespace mlir::graph {
namespace {

void checkDeclared(const Size& size, const Ranges& ranges) {
  std::vector<std::string> names;
  collect_names(size, names);
  for (const std::string& name : names)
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

Sizes sizesInAttributes(Operation* op) {
  NamedAttrList attributes;
  op->getName().populateInherentAttrs(op, attributes);
  Sizes sizes;
  for (NamedAttribute attribute : attributes)
    if (auto one = dyn_cast<SizeAttr>(attribute.getValue()))
      sizes.push_back(one.getValue());
    else if (auto many = dyn_cast<SizesAttr>(attribute.getValue()))
      llvm::append_range(sizes, many.getValue());
  return sizes;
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
  return value.getDefiningOp()->hasTrait<CompileTime>() && is_static(shapeOf(value));
}

bool isSource(Operation* op) {
  return isa<InputOp>(op) || op->hasTrait<CompileTime>();
}

bool hasDynamicPosition(Operation* op) {
  return !is_static(sizesInAttributes(op));
}

bool isView(Operation* op) {
  auto view = dyn_cast<ViewOpInterface>(op);
  return view && view.getView();
}

void checkBounds(Operation* op, const Ranges& ranges) {
  for (Value result : op->getResults())
    checkType(typeOf(result), ranges);
  if (!isa<InputOp, OutputOp, ConstantOp, CallOp>(op))
    for (Value tensor : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (!is_operator_dtype(typeOf(tensor).getDtype()))
        fail("{} takes tensors of bool, i8 to i64, f16, bf16 or f32, not {}",
             op->getName().stripDialect().str(), typeOf(tensor).str());
  for (const Size& size : sizesInAttributes(op))
    checkDeclared(size, ranges);
  if (auto executable = dyn_cast<ExecutableOpInterface>(op))
    executable.checkPositions(ranges);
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
    if (op->hasTrait<Named>()) {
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

} // namespace mlir::graph
