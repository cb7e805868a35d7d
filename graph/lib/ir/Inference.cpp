// The result types of the computations and rearrangements, and what is wrong with their operands.

#include "graph/lib/ir/Graph.h"

namespace mlir::graph {
namespace {

using serra::fail;
using serra::graph::broadcast_shapes;
using Types = SmallVector<Type>;

void checkAxis(std::string_view op, Value tensor, int64_t axis) {
  if (axis < 0 || axis >= rankOf(tensor))
    fail("{}: {} has no axis {}", op, typeOf(tensor).str(), axis);
}

void checkFloats(std::string_view op, Value tensor) {
  if (!is_floating(typeOf(tensor).getDtype()))
    fail("{} takes f32, f16 or bf16, got {}", op, typeOf(tensor).str());
}

bool broadcastsTo(const Sizes& from, const Sizes& to) {
  return broadcast_shapes(from, to) == to;
}

/// `type` with the dtype that the epilogue gives.
ArrayType finished(ArrayType type, FormulaAttr epilogue, ValueRange extras = {}) {
  SmallVector<DType> inputs{type.getDtype()};
  inputs.append(dtypesOf(extras));
  std::vector<DType> results = formulaOf(epilogue).result_types(inputs);
  if (results.size() != 1)
    fail("an epilogue has one result, got {}", results.size());
  return ArrayType::get(type.getContext(), results[0], type.getShape());
}

template <class Adaptor>
Types inferNorm(std::string_view name, Adaptor op) {
  ArrayType type = typeOf(op.getSource());
  checkFloats(name, op.getSource());
  if (type.getRank() == 0)
    fail("{} needs an axis, got {}", name, type.str());
  ArrayType wanted = type.withShape({type.getShape().back()});
  for (auto [factor, value] : {std::pair{"gamma", op.getGamma()}, {"beta", op.getBeta()}})
    if (value && value.getType() != wanted)
      fail("{}: {} must be {}, got {}", name, factor, wanted.str(), typeOf(value).str());
  if (!(op.getEps() >= 0))
    fail("{}: eps cannot be negative, got {}", name, op.getEps());
  return {finished(type, op.getEpilogueAttr())};
}

/// They have one dtype, and their shapes differ from `model`'s only along the axis.
void checkPieces(std::string_view op, ValueRange pieces, ArrayType model, int64_t axis) {
  for (auto [position, piece] : llvm::enumerate(pieces))
    if (rankOf(piece) != model.getRank() ||
        model.withSize(axis, shapeOf(piece)[axis]) != typeOf(piece))
      fail("{} along axis {}: input {} is {}, which does not go with {}", op, axis, position,
           typeOf(piece).str(), model.str());
}

Sizes startsOf(ValueRange pieces, int64_t axis, Size next) {
  Sizes starts;
  for (Value piece : pieces) {
    starts.push_back(next);
    next += shapeOf(piece)[axis];
  }
  return starts;
}

} // namespace

Types MapOp::infer(Adaptor op) {
  if (op.getInputs().empty())
    fail("an elementwise op needs a tensor among its operands");
  Sizes shape;
  for (Value input : op.getInputs()) {
    std::optional<Sizes> both = broadcast_shapes(shape, shapeOf(input));
    if (!both)
      fail("the shapes {} and {} do not broadcast", to_string(shape), to_string(shapeOf(input)));
    shape = std::move(*both);
  }
  Types types;
  for (DType dtype : op.getFormula().getValue().result_types(dtypesOf(op.getInputs())))
    types.push_back(ArrayType::get(op.getFormula().getContext(), dtype, shape));
  return types;
}

Types GemmOp::infer(Adaptor op) {
  ArrayType a = typeOf(op.getA()), b = typeOf(op.getB());
  std::string what = fmt::format("gemm {} of {} and {}", stringifyGemmLayout(op.getLayout()).str(),
                                 a.str(), b.str());
  if (a.getRank() < 2 || b.getRank() < 2)
    fail("{}: each needs two axes or more", what);
  if (a.getDtype() != b.getDtype() || !is_floating(a.getDtype()))
    fail("{}: they must have one floating dtype", what);
  auto sides = [&](ArrayType type, Matrix matrix) {
    bool swapped = isColumnMajor(op.getLayout(), matrix);
    return std::pair(type.getShape().end()[swapped - 2], type.getShape().end()[-1 - swapped]);
  };
  auto [m, k] = sides(a, Matrix::a);
  auto [depth, n] = sides(b, Matrix::b);
  if (k != depth)
    fail("{}: K is {} in A, but {} in B", what, to_string(k), to_string(depth));
  auto batch = [](ArrayType type) {
    return Sizes(type.getShape().begin(), type.getShape().end() - 2);
  };
  std::optional<Sizes> shape = broadcast_shapes(batch(a), batch(b));
  if (!shape)
    fail("{}: their leading axes do not broadcast", what);
  if (isColumnMajor(op.getLayout(), Matrix::result))
    std::swap(m, n);
  shape->insert(shape->end(), {m, n});
  for (Value extra : op.getExtras())
    if (!broadcastsTo(shapeOf(extra), *shape))
      fail("{}: {} does not broadcast to the result's {}", what, typeOf(extra).str(),
           to_string(*shape));
  return {finished(a.withShape(*shape), op.getEpilogueAttr(), op.getExtras())};
}

Types ReduceOp::infer(Adaptor op) {
  std::string name = stringifyReduction(op.getKind()).str();
  ArrayType type = typeOf(op.getSource());
  checkAxis(name, op.getSource(), op.getAxis());
  bool isWide = type.getDtype() == DType::i32 || type.getDtype() == DType::i64;
  if (op.getKind() == Reduction::mean)
    checkFloats(name, op.getSource());
  else if (!isWide && !is_floating(type.getDtype()))
    fail("{} takes floats, i32 or i64, got {}", name, type.str());
  return {type.withSize(op.getAxis(), 1)};
}

Types SoftmaxOp::infer(Adaptor op) {
  checkFloats("softmax", op.getSource());
  checkAxis("softmax", op.getSource(), op.getAxis());
  return {op.getSource().getType()};
}

Types LayerNormOp::infer(Adaptor op) {
  return inferNorm("layer_norm", op);
}

Types GroupNormOp::infer(Adaptor op) {
  ArrayType type = typeOf(op.getSource());
  if (type.getRank() != 4 || !type.getShape()[3].is_static())
    fail("group_norm takes [N, H, W, C] with a static C, got {}", type.str());
  int64_t channels = type.getShape()[3].constant();
  if (op.getGroups() < 1 || channels % op.getGroups() != 0)
    fail("group_norm: {} channels do not divide into {} groups", channels, op.getGroups());
  return inferNorm("group_norm", op);
}

Types TransposeOp::infer(Adaptor op) {
  ArrayType type = typeOf(op.getSource());
  SmallVector<int64_t> sorted(op.getOrder());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq<int64_t>(type.getRank())))
    fail("transpose: [{}] is not an order of the axes of {}", fmt::join(op.getOrder(), ", "),
         type.str());
  Sizes shape;
  for (int64_t axis : op.getOrder())
    shape.push_back(type.getShape()[axis]);
  return {type.withShape(shape)};
}

Types SliceOp::infer(Adaptor op) {
  checkAxis("slice", op.getSource(), op.getAxis());
  return {typeOf(op.getSource()).withSize(op.getAxis(), op.getEnd() - op.getBegin())};
}

Types SplitOp::infer(Adaptor op) {
  checkAxis("split", op.getSource(), op.getAxis());
  if (op.getSizes().empty())
    fail("split needs at least one size");
  Types types;
  for (const Size& size : op.getSizes())
    types.push_back(typeOf(op.getSource()).withSize(op.getAxis(), size));
  return types;
}

Sizes SplitOp::getStarts() {
  return startsOf(getResults(), getAxis(), getBegin());
}

Types ConcatOp::infer(Adaptor op) {
  if (op.getInputs().empty())
    fail("concat needs at least one input");
  ArrayType first = typeOf(op.getInputs()[0]);
  checkAxis("concat", op.getInputs()[0], op.getAxis());
  checkPieces("concat", op.getInputs(), first, op.getAxis());
  Size total;
  for (Value input : op.getInputs())
    total += shapeOf(input)[op.getAxis()];
  return {finished(first.withSize(op.getAxis(), total), op.getEpilogueAttr())};
}

Sizes ConcatOp::getStarts() {
  return startsOf(getInputs(), getAxis(), 0);
}

void InsertOp::check() {
  checkAxis("insert", getResult(), getAxis());
  if (getInputs().empty() || getInputs().size() != getStarts().size())
    fail("insert has {} inputs and {} starts", getInputs().size(), getStarts().size());
  auto model = ArrayType::get(getContext(), typeOf(getInputs()[0]).getDtype(), shapeOf(*this));
  checkPieces("insert", getInputs(), model, getAxis());
  if (ArrayType given = finished(model, getEpilogueAttr()); given != getType())
    fail("insert gives {} to a destination of {}", given.str(), getType().str());
  if (!isa_and_present<EmptyOp, InsertOp>(getDestination().getDefiningOp()) ||
      !getDestination().hasOneUse())
    fail("insert needs a destination from empty or insert, with no other use");
  if (getInPlace() && getEpilogueAttr())
    fail("an insert in place can have no epilogue");
}

void ReshapeOp::check() {
  ArrayType from = getSource().getType();
  Size before = product(from.getShape()), after = product(shapeOf(*this));
  if (before != after || from.getDtype() != getType().getDtype())
    fail("cannot reshape {}, of {} elements, to {}, of {}", from.str(), to_string(before),
         getType().str(), to_string(after));
}

void BroadcastOp::check() {
  ArrayType from = getSource().getType();
  if (!broadcastsTo(from.getShape(), shapeOf(*this)) || from.getDtype() != getType().getDtype())
    fail("cannot broadcast {} to {}", from.str(), getType().str());
}

} // namespace mlir::graph
