// The operations that move elements to other positions of a tile. Part of TileOps.td.

def Tile_SliceOp : Tile_Op<"slice", [Pure, SameOperandsAndResultElementType]> {
  let summary = "One of the equal parts into which the result's size cuts an axis";
  let arguments = (ins Tile_Tile:$source, I32Attr:$axis, I32Attr:$part);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `axis` $axis `part` $part attr-dict `:` type($source) `->` type($result)
  }];
  let builders = [OpBuilder<(ins "Value":$source, "unsigned":$axis, "unsigned":$part,
                                 "int64_t":$size)>];
  let extraClassDeclaration = [{
    /// The first position of the part.
    int64_t getStart() { return getPart() * getType().getDimSize(getAxis()); }
    /// The bits of the source's row-major index that tell the parts apart.
    unsigned getPartMask();
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_ConcatOp : Tile_Op<"concat", [Pure, AllTypesMatch<["first", "second"]>,
                                       SameOperandsAndResultElementType]> {
  let summary = "Two tiles of one shape, end to end along an axis";
  let arguments = (ins Tile_Tile:$first, Tile_Tile:$second, I32Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $first `,` $second `axis` $axis attr-dict `:` type($first) `->` type($result)
  }];
  let builders = [OpBuilder<(ins "Value":$first, "Value":$second, "unsigned":$axis)>];
  let extraClassDeclaration = [{
    /// The bit of the result's row-major index that tells the two apart.
    unsigned getPartMask();
  }];
  let hasVerifier = 1;
}

class Tile_PermutingOp<string mnemonic>
    : Tile_Op<mnemonic, [AlwaysSpeculatable, AllTypesMatch<["source", "result"]>]> {
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `axis` $axis" # scratchFormat # "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_FlipOp : Tile_PermutingOp<"flip"> {
  let summary = "Reverses an axis";
  let arguments = (ins Tile_Tile:$source, Tile_Scratch:$scratch, I32Attr:$axis);
}

def Tile_SortOp : Tile_PermutingOp<"sort"> {
  let summary = "Puts signed integers in ascending order along an axis";
  let description = [{ With `bitonic`, each line already rises and then falls, or is a rotation of
    one that does. }];
  let arguments = (ins Tile_Tile:$source, Tile_Scratch:$scratch, I32Attr:$axis, UnitAttr:$bitonic);
  let extraClassDeclaration = [{
    /// The steps of a bitonic network. Each compares the elements whose row-major indices differ
    /// by its mask, and leaves the lesser at the lower index.
    SmallVector<unsigned> getNetwork();
  }];
}

def Tile_TakeOp : Tile_Op<"take", [AlwaysSpeculatable]> {
  let summary = "The elements at some row-major indices, modulo the number of elements";
  let arguments = (ins Tile_Tile:$source, Tile_Tile:$indices, Tile_Scratch:$scratch);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `[` $indices `]`" # scratchFormat #
      "attr-dict `:` type($source) `,` type($indices) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_HistogramOp : Tile_Op<"histogram", [AlwaysSpeculatable]> {
  let summary = "How many elements equal each position of the result";
  let arguments = (ins Tile_Tile:$source, Tile_Scratch:$scratch);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source" # scratchFormat #
      "attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}
