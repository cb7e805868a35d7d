// The operations that passes introduce on the way to a machine. Part of TileOps.td.

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "On-chip memory that lives until its last use";
  let description = [{
    Shared memory on a GPU, and on a CPU a piece of the thread's scratch `arena`.
    `tile-plan-memory` sets `offset`.
  }];
  let arguments = (ins Optional<AnyType>:$arena, I64Attr:$bytes, I64Attr:$alignment,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<AnyType, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $bytes `align` $alignment (`in` $arena^ `:` type($arena))? (`at` $offset^)? attr-dict
    `:` type($result)
  }];
  let builders = [
    OpBuilder<(ins "SharedType":$type)>,
    OpBuilder<(ins "unsigned":$stages, "RankedTensorType":$tile, "const LinearLayout&":$layout), [{
      MLIRContext* context = $_builder.getContext();
      auto slots = LayoutAttr::get(context, layout);
      build($_builder, $_state, SharedType::get(context, stages, tile.dropEncoding(), slots));
    }]>
  ];
}

def Tile_ConvertLayoutOp : Tile_Op<"convert_layout", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The same tile under another layout";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ConvertFp8Op : Tile_Op<"convert_fp8", [Pure, Elementwise]> {
  let summary = "The GPU's conversion of 8-bit floats, held as i8, to f16 or from f32";
  let description = [{ Infinities saturate, as finite numbers do. }];
  let arguments = (ins Tile_Tile:$source, Tile_Fp8:$format);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$format $source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_SharedStoreOp : Tile_Op<"shared_store"> {
  let summary = "Writes a tile to the first stage of a buffer, one thread for each element";
  let arguments = (ins Tile_Tile:$value, Arg<Tile_SharedType, "", [MemWrite]>:$buffer);
  let assemblyFormat = [{
    $value `,` $buffer attr-dict `:` type($value) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_SharedLoadOp : Tile_Op<"shared_load"> {
  let summary = "Reads a tile from a stage of a buffer, by default the first";
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$buffer, Optional<I32>:$stage);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer (`[` $stage^ `]`)? attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_AsyncCopyOp : Tile_WindowOp<"async_copy", [MemRead]> {
  let summary = "Starts copying a window, with zeros outside the array, to a stage of a buffer";
  let description = [{ The threads divide the work as they would hold a tile of `tileType`. }];
  let arguments = !con(window, (ins Arg<Tile_SharedType, "", [MemWrite<Tile_StartedCopy>]>:$buffer,
                                    I32:$stage, TypeAttrOf<Tile_Tile>:$tileType));
  let assemblyFormat = windowFormat # [{
    `to` $buffer `[` $stage `]` `as` $tileType attr-dict
    `:` qualified(type($base)) `->` qualified(type($buffer))
  }];
}

def Tile_AsyncGatherOp : Tile_Op<"async_gather", [ShapedLike<"offsets", "mask", "1">]> {
  let summary = "Starts copying `base[offsets]`, with zeros where the mask fails, to a stage";
  let description = [{ Each `length` elements are adjacent and aligned, and have one mask. }];
  let arguments = (ins Arg<Tile_PointerType, "", [MemRead]>:$base, Tile_Tile:$offsets,
                       Tile_Tile:$mask,
                       Arg<Tile_SharedType, "", [MemWrite<Tile_StartedCopy>]>:$buffer, I32:$stage,
                       I32Attr:$length);
  let assemblyFormat = [{
    $base `[` $offsets `]` `if` $mask `by` $length `to` $buffer `[` $stage `]` attr-dict
    `:` qualified(type($base)) `,` type($offsets) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_AsyncCommitOp : Tile_Op<"async_commit", [MemoryEffects<[MemWrite<Tile_StartedCopy>]>]> {
  let summary = "Makes one group of the copies started since the last commit";
  let results = (outs Tile_TokenType:$token);
  let builders = [
    OpBuilder<(ins), [{ build($_builder, $_state, $_builder.getType<TokenType>()); }]>
  ];
  let assemblyFormat = "attr-dict";
}

def Tile_AsyncWaitOp : Tile_Op<"async_wait", [AttrSizedOperandSegments]> {
  let summary = "Waits for the groups of `tokens` and all before them, which land in `buffers`";
  let description = [{ The lowering counts how many later groups may stay pending. }];
  let arguments = (ins Variadic<Tile_TokenType>:$tokens,
                       Arg<Variadic<Tile_SharedType>, "", [MemWrite<Tile_LandedCopy>]>:$buffers);
  let assemblyFormat = "$tokens `in` $buffers attr-dict `:` qualified(type($buffers))";
}

def Tile_BarrierOp : Tile_Op<"barrier", [MemoryEffects<[MemWriteAt<0>, MemReadAt<1>]>]> {
  let summary = "Waits for every thread of the program, and makes their writes visible";
  let assemblyFormat = "attr-dict";
}

def Tile_MmaUnit : I32EnumAttr<"MmaUnit", "the hardware that multiplies", [
    I32EnumAttrCase<"Scalar", 0, "scalar">, I32EnumAttrCase<"Warp", 1, "warp">,
    I32EnumAttrCase<"Warpgroup", 2, "warpgroup">]> {
  let cppNamespace = "::mlir::tile";
}

def Tile_MmaOp : Tile_Op<"mma", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
                                 AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "A `tile.dot` whose operands are where the hardware reads them";
  let description = [{
    `rhs` is a stage of a shared buffer. So is `lhs`, unless it is a tile that is already laid out
    as the tensor cores want it. A transposed operand is stored with its axes swapped.

    A warpgroup's product runs beside the threads. Once it is marked `async` the writers of its
    buffers need a `tile.proxy_fence`, and its result is a token: only a loop, a product that
    adds to it, or `tile.mma_wait` may take it.
  }];
  let arguments = (ins Tile_MmaUnit:$unit, AnyTypeOf<[Tile_Tile, Tile_SharedType]>:$lhs,
                       I32:$lhsStage, Tile_SharedType:$rhs, I32:$rhsStage, Tile_Tile:$accumulator,
                       UnitAttr:$lhsTransposed, UnitAttr:$rhsTransposed, UnitAttr:$async,
                       OptionalAttr<Tile_Fp8>:$fp8);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $unit (`async` $async^)? $lhs `[` $lhsStage `]` (`transposed` $lhsTransposed^)? `,`
    $rhs `[` $rhsStage `]` (`transposed` $rhsTransposed^)? `,` $accumulator (`as` $fp8^)? attr-dict
    `:` type($lhs) `,` qualified(type($rhs)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MmaWaitOp : Tile_Op<"mma_wait", [MemoryEffects<[MemWrite<Tile_Ordering>]>,
    RangedTypesMatchWith<"it gives what it takes", "products", "results",
                         "llvm::make_range($_self.begin(), $_self.end())">]> {
  let summary = "Waits for all but the newest `pending` asynchronous products, and gives some";
  let arguments = (ins Variadic<Tile_Tile>:$products, I32Attr:$pending);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = "$products `pending` $pending attr-dict (`:` type($products)^)?";
}

def Tile_ProxyFenceOp : Tile_Op<"proxy_fence", [MemoryEffects<[MemWrite<Tile_Ordering>]>]> {
  let summary = "Shows asynchronous products this thread's writes to shared memory";
  let assemblyFormat = "attr-dict";
}
