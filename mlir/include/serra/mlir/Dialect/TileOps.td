// The operations that kernels are written in.

#ifndef SERRA_TILE_OPS_TD
#define SERRA_TILE_OPS_TD

include "serra/mlir/Dialect/TileBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===--- The grid ---------------------------------------------------------------------------===//

class Tile_GridOp<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<2>]>:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_ProgramIdOp : Tile_GridOp<"program_id"> {
  let summary = "This program's position along an axis of the grid";
}

def Tile_NumProgramsOp : Tile_GridOp<"num_programs"> {
  let summary = "The length of an axis of the grid";
}

def Tile_ExitIfOp : Tile_Op<"exit_if", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Ends this program, from any depth of control flow, if the condition holds";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

//===--- Making and reshaping tiles ---------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "The one-dimensional i32 tile 0, 1, 2, ...";
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the scalar has the tile's element type", "result", "source",
                   "getElementTypeOrSelf($_self)">]> {
  let summary = "A tile with one scalar in every position";
  let arguments = (ins Tile_Scalar:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_ExtractOp : Tile_Op<"extract", [Pure,
    TypesMatchWith<"the scalar has the tile's element type", "source", "result",
                   "getElementTypeOrSelf($_self)">]> {
  let summary = "The scalar in a tile of one element";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

class Tile_ShapeOp<string mnemonic>
    : Tile_Op<mnemonic, [Pure, SameOperandsAndResultElementType]> {
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_BroadcastOp : Tile_ShapeOp<"broadcast"> {
  let summary = "Repeats a tile along axes of size 1, keeping its rank";
}

def Tile_ReshapeOp : Tile_ShapeOp<"reshape"> {
  let summary = "The same elements in the same row-major order, under another shape";
}

def Tile_TransposeOp : Tile_ShapeOp<"transpose"> {
  let summary = "Reorders axes: axis `i` of the result is axis `order[i]` of the source";
  let arguments = (ins Tile_Tile:$source, DenseI64ArrayAttr:$order);
  let assemblyFormat = "$source $order attr-dict `:` type($source) `->` type($result)";
  let builders = [OpBuilder<(ins "Value":$source, "ArrayRef<int64_t>":$order)>];
}

//===--- Combining elements -----------------------------------------------------------------===//

class Tile_CombiningOp<string mnemonic> : Tile_Op<mnemonic,
    [AttrSizedOperandSegments, RecursiveMemoryEffects, RecursivelySpeculatable, SingleBlock]> {
  let arguments = (ins Variadic<Tile_Tile>:$sources, Tile_Scratch:$scratch, I32Attr:$axis);
  let results = (outs Variadic<Tile_Tile>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    $sources `axis` $axis
  }] # scratchFormat # "$combiner attr-dict `:` type($sources) `->` type($results)";
  let hasRegionVerifier = 1;
}

def Tile_ReduceOp : Tile_CombiningOp<"reduce"> {
  let summary = "Folds an axis down to size 1";
  let description = [{
    The sources share one shape. The combiner takes one scalar of each source for its left side,
    then one of each for its right. It must be associative and commutative. On a GPU, warps
    exchange their partial results through `scratch`.
  }];
}

def Tile_ScanOp : Tile_CombiningOp<"scan"> {
  let summary = "The inclusive running fold along an axis";
  let description = [{
    As `tile.reduce`, but the combiner need not be commutative. With `reverse` it starts from the
    last position, and the combiner's left side is the later one.
  }];
  let arguments = (ins Variadic<Tile_Tile>:$sources, Tile_Scratch:$scratch, I32Attr:$axis,
                       UnitAttr:$reverse);
}

def Tile_YieldOp : Tile_Op<"yield",
    [Pure, Terminator, ReturnLike, ParentOneOf<["ReduceOp", "ScanOp"]>]> {
  let summary = "The result of a combiner";
  let arguments = (ins Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "`accumulator + lhs · rhs`";
  let description = [{
    Floats accumulate in f32, or f64, and integers in i32, in any order. With `tf32`, f32 operands
    may be cut to 10 bits of mantissa. With `fast`, the sums of 8-bit floats may keep fewer bits.
    Products with the zero fill of a `tile.load` may be left out, even where the other factor is
    not finite. After `tile-lower-fp8`, `fp8` says what i8 operands hold.
  }];
  let arguments = (ins Tile_Tile:$lhs, Tile_Tile:$rhs, Tile_Tile:$accumulator, UnitAttr:$tf32,
                       UnitAttr:$fast, OptionalAttr<Tile_Fp8>:$fp8);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $accumulator (`tf32` $tf32^)? (`fast` $fast^)? (`as` $fp8^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MulHighOp : Tile_Op<"mul_high",
    [Pure, Elementwise, AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "The high half of the product of two unsigned integers";
  let arguments = (ins SignlessIntegerLike:$lhs, SignlessIntegerLike:$rhs);
  let results = (outs SignlessIntegerLike:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

//===--- Global memory ----------------------------------------------------------------------===//

def Tile_AdvanceOp : Tile_Op<"advance", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "A pointer moved by a number of elements";
  let arguments = (ins Tile_PointerType:$base, I64:$offset);
  let results = (outs Tile_PointerType:$result);
  let assemblyFormat = "$base `,` $offset attr-dict `:` qualified(type($result))";
  let hasFolder = 1;
}

def Tile_IntToPtrOp : Tile_Op<"int_to_ptr", [Pure]> {
  let summary = "A pointer to an address, which may reach the same memory as any other pointer";
  let arguments = (ins I64:$address);
  let results = (outs Tile_PointerType:$result);
  let assemblyFormat = "$address attr-dict `:` qualified(type($result))";
}

def Tile_WindowOpInterface : OpInterface<"WindowOpInterface"> {
  let cppNamespace = "::mlir::tile";
  let description = [{
    Accesses the tile-shaped window that starts at `index` in a strided array. Positions outside
    `0 <= i < shape` are never touched. Strides count elements.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getBase">,
    InterfaceMethod<"", "::mlir::OperandRange", "getIndex">,
    InterfaceMethod<"", "::mlir::OperandRange", "getShape">,
    InterfaceMethod<"", "::mlir::OperandRange", "getStrides">,
    InterfaceMethod<"", "::mlir::RankedTensorType", "getTileType">
  ];
}

class PointsTo<string value> : TypesMatchWith<"the pointer has the element type", value, "base",
    "PointerType::get($_self.getContext(), getElementTypeOrSelf($_self))">;

class Tile_WindowOp<string mnemonic, list<MemoryEffect> effects, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [SameVariadicOperandSize, Tile_WindowOpInterface]> {
  dag window = (ins Arg<Tile_PointerType, "", effects>:$base, Variadic<I64>:$index,
                    Variadic<I64>:$shape, Variadic<I64>:$strides);
  string windowFormat = "$base `[` $index `]` `shape` `[` $shape `]` `strides` `[` $strides `]` ";
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_WindowOp<"load", [MemRead], [PointsTo<"result">,
    TypesMatchWith<"the fill has the element type", "result", "fill",
                   "getElementTypeOrSelf($_self)">]> {
  let summary = "Reads a window, with `fill` outside the array";
  let arguments = !con(window, (ins Tile_Scalar:$fill));
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = windowFormat # "`fill` $fill attr-dict `:` type($result)";
  let extraClassDeclaration = [{ RankedTensorType getTileType() { return getType(); } }];
}

def Tile_StoreOp : Tile_WindowOp<"store", [MemWrite], [PointsTo<"value">]> {
  let summary = "Writes the part of a window that lies inside the array";
  let arguments = !con(window, (ins Tile_Tile:$value));
  let assemblyFormat = windowFormat # "`,` $value attr-dict `:` type($value)";
  let extraClassDeclaration = [{ RankedTensorType getTileType() { return getValue().getType(); } }];
}

class ShapedLike<string value, string operand, string element> : TypesMatchWith<
    operand # " has the shape of " # value, value, operand,
    "withElementType($_self, IntegerType::get($_self.getContext(), " # element # "))">;

class Tile_IndexedOp<string mnemonic, list<MemoryEffect> effects, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits #
    [PointsTo<"value">, ShapedLike<"value", "offsets", "64">, ShapedLike<"value", "mask", "1">]> {
  dag indexed = (ins Arg<Tile_PointerType, "", effects>:$base, Tile_Value:$offsets,
                     Tile_Value:$mask, Tile_Value:$value);
  string indexedFormat = "$base `[` $offsets `]` `if` $mask `,` $value ";
  let arguments = indexed;
  let assemblyFormat = indexedFormat # "attr-dict `:` type($value)";
}

def Tile_GatherOp : Tile_IndexedOp<"gather", [MemRead], [AllTypesMatch<["value", "result"]>]> {
  let summary = "Reads `base[offsets]` where the mask holds, and gives `value` elsewhere";
  let results = (outs Tile_Value:$result);
}

def Tile_ScatterOp : Tile_IndexedOp<"scatter", [MemWrite]> {
  let summary = "Writes `base[offsets]` where the mask holds; of equal offsets any one wins";
}

def Tile_AtomicOp : Tile_IndexedOp<"atomic", [MemRead, MemWrite],
    [AllTypesMatch<["value", "result"]>]> {
  let summary = "Updates each `base[offsets]` once where the mask holds, and gives its old value";
  let description = [{
    Masked positions give 0. `cas` alone takes `expected`, and writes only where the old bits equal
    it. `load` changes nothing. With `release`, all of the program's earlier accesses come before
    the update, and with `acquire` all of its later ones come after.
  }];
  let arguments = !con(indexed, (ins Optional<Tile_Tile>:$expected, Tile_AtomicKind:$kind,
                                     UnitAttr:$acquire, UnitAttr:$release));
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$kind (`acquire` $acquire^)? (`release` $release^)? " # indexedFormat #
      "(`expected` $expected^ `:` type($expected))? attr-dict `:` type($value)";
  let hasVerifier = 1;
}

//===--- Order among programs ---------------------------------------------------------------===//

def Tile_CounterType : Type<And<[Tile_PointerType.predicate,
    CPred<"::llvm::cast<::mlir::tile::PointerType>($_self).getElementType().isInteger(32)">]>,
    "a pointer to i32", "::mlir::tile::PointerType">,
    BuildableType<"PointerType::get($_builder.getContext(), $_builder.getI32Type())">;

def Tile_TicketOp : Tile_Op<"ticket"> {
  let summary = "Adds 1 to a counter, and gives its old value";
  let description = [{
    Every program with a lower ticket is sure to run without waiting for this one to end. As the
    first effect of a kernel, on one of its arguments, it may be drawn before the program starts.
  }];
  let arguments = (ins Arg<Tile_CounterType, "", [MemRead, MemWrite]>:$counter);
  let results = (outs I32:$result);
  let assemblyFormat = "$counter attr-dict";
}

def Tile_OrderedAddOp : Tile_WindowOp<"ordered_add", [MemRead, MemWrite], [PointsTo<"value">]> {
  let summary = "Once `counter` holds `place`, adds a tile to a window, and then 1 to `counter`";
  let description = [{
    Place 0 overwrites the window. Only the additions that share a counter are ordered, and no other
    access, so the program may go on meanwhile. Sums of f32 may flush subnormal numbers.
  }];
  let arguments = !con(window, (ins Tile_Tile:$value,
                                    Arg<Tile_CounterType, "", [MemRead, MemWrite]>:$counter,
                                    I32:$place));
  let assemblyFormat = windowFormat #
      "`,` $value `as` $place `of` $counter attr-dict `:` type($value)";
  let extraClassDeclaration = [{ RankedTensorType getTileType() { return getValue().getType(); } }];
}

//===--- Debugging --------------------------------------------------------------------------===//

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes one line for each element to standard output";
  let arguments = (ins StrAttr:$label, Tile_Value:$value, UnitAttr:$isUnsigned);
  let assemblyFormat = "$label `,` $value attr-dict `:` type($value)";
}

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Ends this program and fails the launch unless the condition holds";
  let description = [{
    Nothing unsafe follows from a broken `promise`, so accesses may move past its check. A GPU
    traps, since the call that writes a message would slow its products.
  }];
  let arguments = (ins I1:$condition, StrAttr:$message, UnitAttr:$promise);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

include "serra/mlir/Dialect/TileRearrangeOps.td"
include "serra/mlir/Dialect/TileMachineOps.td"
include "serra/mlir/Dialect/TileChannelOps.td"

#endif
