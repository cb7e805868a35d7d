// Registers the dialect, and defines its types and attributes.

#include "serra/mlir/Dialect/Tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/InterleavedRange.h"

#include "serra/mlir/Dialect/TileDialect.cpp.inc"
#include "serra/mlir/Dialect/TileEnums.cpp.inc"
#include "serra/mlir/Dialect/TileInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "serra/mlir/Dialect/TileAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "serra/mlir/Dialect/TileTypes.cpp.inc"

namespace mlir::tile {
namespace {

/// Prints each layout once, above the module, and not in every type.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream& os) const override {
    auto layout = dyn_cast<LayoutAttr>(attribute);
    if (!layout)
      return AliasResult::NoAlias;
    os << (layout.getLanes().empty() ? "shared" : "layout");
    return AliasResult::FinalAlias;
  }
};

ParseResult parseBases(AsmParser& parser, StringRef name, Bases& bases) {
  if (failed(parser.parseOptionalKeyword(name)))
    return success();
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parser.parseInteger(bases.emplace_back()); });
}

} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "serra/mlir/Dialect/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "serra/mlir/Dialect/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "serra/mlir/Dialect/TileOps.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

Operation* TileDialect::materializeConstant(OpBuilder& builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

LayoutAttr LayoutAttr::get(MLIRContext* context, const LinearLayout& layout) {
  return get(context, layout.slots, layout.lanes, layout.warps);
}

LinearLayout LayoutAttr::getValue() const {
  return {Bases(getSlots()), Bases(getLanes()), Bases(getWarps())};
}

Attribute LayoutAttr::parse(AsmParser& parser, Type) {
  LinearLayout layout;
  if (parser.parseLess() || parseBases(parser, "slots", layout.slots) ||
      parseBases(parser, "lanes", layout.lanes) || parseBases(parser, "warps", layout.warps) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter& printer) const {
  printer << "<slots [" << getSlots() << "]";
  if (!getLanes().empty())
    printer << " lanes [" << getLanes() << "] warps [" << getWarps() << "]";
  printer << ">";
}

LogicalResult LayoutAttr::verifyEncoding(ArrayRef<int64_t> shape, Type,
                                         function_ref<InFlightDiagnostic()> emitError) const {
  if (getLanes().size() != kLaneBits)
    return emitError() << "expected " << kLaneBits << " lane bases, got " << getLanes().size();
  Bases bases = getValue().threads();
  llvm::erase(bases, 0U);
  llvm::append_range(bases, getSlots());
  llvm::sort(bases);
  int64_t elements = llvm::product_of(shape);
  if (bases != bitsOf(elements - 1))
    return emitError() << "expected each index bit of " << elements
                       << " elements to be the basis of one slot, lane or warp bit";
  return success();
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError, unsigned,
                                 RankedTensorType tile, LayoutAttr attribute) {
  LinearLayout layout = attribute.getValue();
  if (!hasTileShape(tile) || !layout.threads().empty() ||
      layout.numSlots() != tile.getNumElements() || !layout.invertSlots())
    return emitError() << "expected a layout that gives each element of " << tile << " one slot";
  return success();
}

int64_t SharedType::getStageBytes() const {
  return getTile().getNumElements() * elementBytes(getTile());
}

bool hasTileShape(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() > 0 && llvm::all_of(tensor.getShape(), [](int64_t size) {
           return size > 0 && llvm::isPowerOf2_64(size);
         });
}

Type withElementType(Type type, Type element) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.cloneWith(std::nullopt, element) : element;
}

std::string describeTile(Type type) {
  std::string text;
  llvm::raw_string_ostream os(text);
  Type element = getElementTypeOrSelf(type);
  if (element.isInteger(1))
    os << "bool";
  else if (element.isUnsignedInteger())
    os << "u" << element.getIntOrFloatBitWidth();
  else if (isFp8(element))
    os << (isa<Float8E5M2Type>(element) ? "f8e5m2" : "f8e4m3");
  else
    os << element;
  if (auto tile = dyn_cast<RankedTensorType>(type))
    os << llvm::interleaved_array(tile.getShape());
  return text;
}

unsigned elementBytes(Type type) {
  return std::max(getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8, 1U);
}

scf::ForOp loopCountedBy(Value value) {
  scf::ForOp loop = scf::getForInductionVarOwner(value);
  return loop && loop.getInductionVar() == value ? loop : nullptr;
}

unsigned innerAxis(ArrayRef<int64_t> shape) {
  for (unsigned axis = shape.size(); axis-- > 0;)
    if (shape[axis] != 1)
      return axis;
  return shape.size() - 1;
}

std::optional<SmallVector<int>> matchAxes(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  SmallVector<int> axes;
  size_t next = 0;
  for (int64_t size : from) {
    if (size == 1) {
      axes.push_back(-1);
      continue;
    }
    while (next < to.size() && to[next] == 1)
      ++next;
    if (next == to.size() || to[next] != size)
      return std::nullopt;
    axes.push_back(next++);
  }
  return axes;
}

LinearLayout layoutOf(Type type) {
  return cast<LayoutAttr>(cast<RankedTensorType>(type).getEncoding()).getValue();
}

RankedTensorType withLayout(Type type, const LinearLayout& layout) {
  return cast<RankedTensorType>(type).cloneWithEncoding(LayoutAttr::get(type.getContext(), layout));
}

bool isElementwise(Operation* op) {
  return op && op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1;
}

bool isRearrangement(Operation* op) {
  return isa<SliceOp, ConcatOp, FlipOp, SortOp, TakeOp, HistogramOp>(op);
}

void retypeElements(Operation* root, function_ref<Type(Type)> convert) {
  auto retype = [&](Value value) {
    auto pointer = dyn_cast<PointerType>(value.getType());
    Type old = pointer ? pointer.getElementType() : getElementTypeOrSelf(value);
    if (Type element = convert(old); element != old)
      value.setType(pointer ? PointerType::get(root->getContext(), element)
                            : withElementType(value.getType(), element));
  };
  root->walk([&](Operation* op) {
    llvm::for_each(op->getResults(), retype);
    for (Region& region : op->getRegions())
      llvm::for_each(region.getArguments(), retype);
    if (auto kernel = dyn_cast<func::FuncOp>(op))
      kernel.setType(FunctionType::get(op->getContext(), kernel.front().getArgumentTypes(), {}));
  });
}

SourceLine sourceLine(Location location) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  return place ? SourceLine{place.getFilename(), place.getLine()} : SourceLine{"<unknown>", 0};
}

unsigned numWarps(Operation* op) {
  auto kernel = isa<FunctionOpInterface>(op) ? op : op->getParentOfType<FunctionOpInterface>();
  auto warps = kernel->getAttrOfType<IntegerAttr>(kWarpsAttr);
  return warps ? warps.getInt() : 4;
}

} // namespace mlir::tile
