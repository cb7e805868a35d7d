// Warps with different jobs, and the channels between them. Part of TileOps.td.
//
// A channel is a buffer whose stages are filled and read in rotation. The producer sends tiles, and
// the consumers receive and release them in the same order, so each side counts for itself. In an
// outbound channel the consumers offer tiles, and the producer drains them.

defvar Tile_Orders = [MemWrite<Tile_Ordering>];

def Tile_PartitionsOp : Tile_Op<"partitions", [RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"EndOp">, HasParent<"func::FuncOp">]> {
  let summary = "Runs programs one after another, each in two parts that proceed independently";
  let description = [{
    A block claims programs until the grid has no more. The kernel's own warps run `consumers` for
    each, and one more warpgroup runs `producer`, which has only scalars. `control` holds the
    channels' barriers.
  }];
  let arguments = (ins Variadic<Tile_SharedType>:$channels, Tile_SharedType:$control);
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumers);
  let assemblyFormat = [{
    `[` $channels `]` `control` $control `producer` $producer `consumers` $consumers attr-dict
    `:` `[` qualified(type($channels)) `]` `,` qualified(type($control))
  }];
  let hasRegionVerifier = 1;
}

def Tile_EndOp : Tile_Op<"end", [Pure, Terminator, HasParent<"PartitionsOp">]> {
  let summary = "Ends one part of a program";
  let assemblyFormat = "attr-dict";
}

def Tile_NextProgramOp : Tile_Op<"next_program", [MemoryEffects<Tile_Orders>]> {
  let summary = "In a lowered partition, where each `tile.exit_if` before it goes on";
  let assemblyFormat = "attr-dict";
}

def Tile_TensorMapOp : Tile_Op<"tensor_map"> {
  let summary = "Chooses the matrix of adjacent columns that a channel's next tiles lie in";
  let arguments = (ins Arg<Tile_PointerType, "", [MemRead]>:$base, I64:$rows, I64:$columns,
                       I64:$stride, Arg<Tile_SharedType, "", Tile_Orders>:$channel);
  let assemblyFormat = [{
    $base `shape` `[` $rows `,` $columns `]` `stride` $stride `for` $channel attr-dict
    `:` qualified(type($base)) `->` qualified(type($channel))
  }];
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Once the next stage is free, starts copying a window to it, with zeros outside";
  let arguments = (ins I64:$row, I64:$column, Arg<Tile_SharedType, "", Tile_Orders>:$channel);
  let assemblyFormat = [{
    `[` $row `,` $column `]` `to` $channel attr-dict `:` qualified(type($channel))
  }];
}

def Tile_SendAlongOp : Tile_Op<"send_along"> {
  let summary = "Copies a vector to `buffer`, as a part of the tile last sent to `channel`";
  let description = [{
    It takes the same stage, and is zero outside the `size` elements that lie `stride` apart.
  }];
  let arguments = (ins Arg<Tile_PointerType, "", [MemRead]>:$base, I64:$index, I64:$size,
                       I64:$stride, Arg<Tile_SharedType, "", Tile_Orders>:$buffer,
                       Arg<Tile_SharedType, "", Tile_Orders>:$channel);
  let assemblyFormat = [{
    $base `[` $index `]` `size` $size `stride` $stride `to` $buffer `with` $channel attr-dict
    `:` qualified(type($base)) `->` qualified(type($buffer)) `,` qualified(type($channel))
  }];
  let hasVerifier = 1;
}

def Tile_OfferOp : Tile_Op<"offer"> {
  let summary = "Once an outbound channel's one stage is free, writes a tile to it";
  let arguments = (ins Tile_Tile:$value, Arg<Tile_SharedType, "", Tile_Orders>:$channel);
  let assemblyFormat = [{
    $value `to` $channel attr-dict `:` type($value) `->` qualified(type($channel))
  }];
  let hasVerifier = 1;
}

def Tile_DrainOp : Tile_Op<"drain"> {
  let summary = "Waits for an offered tile, and adds it to the matrix as `tile.ordered_add` does";
  let arguments = (ins I64:$row, I64:$column, Arg<Tile_SharedType, "", Tile_Orders>:$channel,
                       Arg<Tile_CounterType, "", [MemRead, MemWrite]>:$counter, I32:$place);
  let assemblyFormat = [{
    $channel `to` `[` $row `,` $column `]` `as` $place `of` $counter attr-dict
    `:` qualified(type($channel))
  }];
}

def Tile_ReceiveOp : Tile_Op<"receive"> {
  let summary = "Waits for a channel's next tile, and gives its stage";
  let arguments = (ins Arg<Tile_SharedType, "", Tile_Orders>:$channel);
  let results = (outs I32:$stage);
  let assemblyFormat = "$channel attr-dict `:` qualified(type($channel))";
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Hands a stage back once its products have finished. A negative one is no stage";
  let arguments = (ins Arg<Tile_SharedType, "", Tile_Orders>:$channel, I32:$stage);
  let assemblyFormat = "$channel `[` $stage `]` attr-dict `:` qualified(type($channel))";
}

def Tile_TakeTurnOp : Tile_Op<"take_turn", [MemoryEffects<Tile_Orders>]> {
  let summary = "Waits until the other of two consumer warpgroups has passed its turn";
  let assemblyFormat = "attr-dict";
}

def Tile_PassTurnOp : Tile_Op<"pass_turn", [MemoryEffects<Tile_Orders>]> {
  let summary = "Lets the other consumer warpgroup take its turn";
  let assemblyFormat = "attr-dict";
}
