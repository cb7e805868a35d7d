// The ops of the graph dialect. Axes count from 0, and shapes broadcast as in NumPy.

#ifndef SERRA_GRAPH_OPS_TD
#define SERRA_GRAPH_OPS_TD

include "graph/lib/ir/GraphBase.td"
include "graph/lib/ir/GraphInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits> {
  // Parts of assembly formats.
  string resultType = " attr-dict `:` custom<Type>(type($result))";
  string toResult = " `->` custom<Type>(type($result))";
  string toResults = " `->` custom<Types>(type($results))";
  string fromInputs = " attr-dict `:` custom<Types>(type($inputs))";
  string bothTypes = " attr-dict `:` custom<Type>(type($source))" # toResult;
  string thenEpilogue = " (`then` custom<Formula>($epilogue)^)? ";
  string normFactors = [{
    (`gamma` `(` $gamma^ `:` custom<Type>(type($gamma)) `)`)?
    (`beta` `(` $beta^ `:` custom<Type>(type($beta)) `)`)?
    `eps` $eps
  }];
  // The format of an op that gives none: `(x = %0, y = %1) {attributes} : types -> type`.
  list<string> tensorNames = !foreach(i, !filter(i, !range(!size(arguments)),
      !initialized(!getdagarg<TypeConstraint>(arguments, i))), !getdagname(arguments, i));
  let assemblyFormat = "`(`"
      # !interleave(!foreach(x, tensorNames, "`" # x # "` `=` $" # x), "`,`") # "`)` attr-dict `:`"
      # !interleave(!foreach(x, tensorNames, "custom<Type>(type($" # x # "))"), "`,`") # toResult;
  code helpers = "";
}

def Graph_Executable : DeclareOpInterfaceMethods<ExecutableOpInterface>;

/// Its `infer` gives its result types, or throws an ArgumentError that says what is wrong.
class Graph_Inferred<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure, Graph_Executable, InferTypeOpAdaptor]> {
  let results = (outs Graph_Array:$result);
  let extraClassDeclaration = "static Types infer(Adaptor op);" # helpers;
  let extraClassDefinition = [{
    LogicalResult $cppClass::inferReturnTypes(MLIRContext*, std::optional<Location> location,
                                              Adaptor op, SmallVectorImpl<Type>& types) {
      return reportErrors(location, [&] { types.append(infer(op)); });
    }
  }];
}

/// Its result type is its own choice, which `check` throws an ArgumentError about if it is wrong.
class Graph_Checked<string mnemonic, list<Trait> traits = [],
                    list<Trait> kind = [Pure, Graph_Executable]>
    : Graph_Op<mnemonic, traits # kind> {
  let results = (outs Graph_Array:$result);
  let extraClassDeclaration = "void check();" # helpers;
  let hasVerifier = 1;
  let extraClassDefinition = [{
    LogicalResult $cppClass::verify() { return reportErrors(getLoc(), [&] { check(); }); }
  }];
}

//===--- The model and its interface --------------------------------------------------------===//

def Graph_ModelOp : Graph_Op<"model", [IsolatedFromAbove, NoTerminator, NoRegionArguments,
                                       SingleBlock]> {
  let summary = "A whole graph. `version` is that of this textual form";
  let arguments = (ins Graph_Int:$version);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`version` $version attr-dict-with-keyword $bodyRegion";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kVersion = 1;
    std::vector<Dimension> getDimensions();
  }];
}

def Graph_DimOp : Graph_Checked<"dim", [Graph_Named], [HasParent<"ModelOp">]> {
  let summary = "Declares a dimension, which each run reads from the shapes of its inputs";
  let arguments = (ins StrAttr:$name, Graph_Int:$min, Graph_Int:$max,
                       OptionalAttr<DenseI64ArrayAttr>:$hints);
  let results = (outs);
  let assemblyFormat = "$name `from` $min `to` $max (`hints` $hints^)? attr-dict";
  let helpers = "Dimension getDimension();";
}

def Graph_InputOp
    : Graph_Checked<"input", [Graph_Named, Graph_Executable], [HasParent<"ModelOp">]> {
  let summary = "A tensor that each run is given";
  let description = [{
    With `divides`, it is the offsets of a jagged tensor with that many rows of values.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Graph_SizeAttr>:$divides);
  let results = (outs Graph_AnyArray:$result);
  let assemblyFormat = "$name (`divides` custom<Size>($divides)^)?" # resultType;
}

def Graph_OutputOp : Graph_Op<"output", [Graph_Named, HasParent<"ModelOp">]> {
  let summary = "A tensor that each run gives";
  let arguments = (ins StrAttr:$name, Graph_AnyArray:$value);
  let assemblyFormat = "$name $value attr-dict `:` custom<Type>(type($value))";
}

//===--- Constants --------------------------------------------------------------------------===//

def Graph_ConstantOp : Graph_Checked<"constant", [Graph_CompileTime], [Pure]> {
  let summary = "The weight of this name, which is given when the graph is compiled";
  let arguments = (ins StrAttr:$name);
  let results = (outs Graph_AnyArray:$result);
  let assemblyFormat = "$name" # resultType;
}

def Graph_FillOp : Graph_Checked<"fill", [Graph_CompileTime], [Pure]> {
  let summary = "One number everywhere. It takes the memory of one element";
  let arguments = (ins Graph_Real:$value);
  let assemblyFormat = "$value" # resultType;
}

def Graph_PrecomputeOp : Graph_Op<"precompute", [Pure, HasParent<"ModelOp">, NoRegionArguments,
    SingleBlock, Graph_CompileTime, Graph_Executable]> {
  let summary = "Ops on constants alone, which run once when the graph is compiled";
  let results = (outs Variadic<Graph_Array>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "attr-dict `:` custom<Types>(type($results)) $bodyRegion";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = "Value getYielded(Value result);";
}

def Graph_YieldOp : Graph_Op<"yield", [Pure, Terminator, HasParent<"PrecomputeOp">]> {
  let arguments = (ins Variadic<Graph_Array>:$values);
  let assemblyFormat = "$values attr-dict `:` custom<Types>(type($values))";
}

//===--- Computations -----------------------------------------------------------------------===//

def Graph_MapOp : Graph_Inferred<"map", [Graph_Broadcasts, RowwiseOpInterface, Graph_SkipsDeadRows]> {
  let summary = "A formula on each element. Its results all have the inputs' common shape";
  let arguments = (ins Graph_FormulaAttr:$formula, Variadic<Graph_Array>:$inputs);
  let results = (outs Variadic<Graph_Array>:$results);
  let assemblyFormat = "custom<Formula>($formula) $inputs" # fromInputs # toResults;
}

def Graph_GemmOp : Graph_Inferred<"gemm", [Graph_Broadcasts, RowwiseOpInterface,
                                           EpilogueOpInterface, Graph_SkipsDeadRows]> {
  let summary = "A matrix product of the last two axes, for each position of the others";
  let description = [{
    Row-major A is [..., M, K], B is [..., K, N] and the result is [..., M, N]; column-major swaps
    the last two. The leading axes broadcast, so this is both gemm and bmm. The epilogue's x0 is the
    product, summed in f32 or for i8 in i32, and its other inputs are the extras, which broadcast
    to the result.
  }];
  let arguments = (ins Graph_GemmLayout:$layout, Graph_Array:$a, Graph_Array:$b,
                       Variadic<Graph_Array>:$extras, OptionalAttr<Graph_FormulaAttr>:$epilogue,
                       UnitAttr:$tf32);
  let assemblyFormat = "$layout (`tf32` $tf32^)? $a `,` $b" # thenEpilogue # [{
    (`with` `(` $extras^ `:` custom<Types>(type($extras)) `)`)? attr-dict
    `:` custom<Type>(type($a)) `,` custom<Type>(type($b)) `->` custom<Type>(type($result))
  }];
  let helpers = [{
    bool isRowwise();
    bool isWeight(unsigned operand) { return operand == 1; }
    std::optional<MutableOperandRange> getEpilogueOperands() { return getExtrasMutable(); }
    std::string getLabel() { return "gemm " + stringifyGemmLayout(getLayout()).str(); }
  }];
}

def Graph_LiveRowsOp : Graph_Inferred<"live_rows"> {
  let summary = "The source, of which the positions of axis 0 from `count` on are unspecified";
  let arguments = (ins Graph_Array:$source, Graph_Array:$count);
}

def Graph_PackOp : Graph_Inferred<"pack"> {
  let summary = "A [K, N] matrix, or its transpose, in the order that `packed_gemm` reads it";
  let arguments = (ins Graph_Array:$source, UnitAttr:$transposed);
  let assemblyFormat = "(`transposed` $transposed^)? $source" # bothTypes;
}

def Graph_PackedGemmOp : Graph_Inferred<"packed_gemm"> {
  let summary = "A row-major gemm whose B has this many columns, and is the result of a `pack`";
  let description = "Bytes of A are unsigned and have 128 added, which is how VNNI takes them.";
  let arguments = (ins Graph_Array:$a, Graph_Array:$b, Graph_Int:$columns,
                       Variadic<Graph_Array>:$extras, OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let assemblyFormat = "$a `,` $b `columns` $columns" # thenEpilogue # [{
    (`with` `(` $extras^ `:` custom<Types>(type($extras)) `)`)? attr-dict
    `:` custom<Type>(type($a)) `,` custom<Type>(type($b))
  }] # toResult;
}

def Graph_QuantizeOp : Graph_Inferred<"quantize"> {
  let summary = "Each row of the last axis, rotated, as numbers from -127 to 127 and their scale";
  let description = [{
    Zeros first lengthen the rows to a multiple of 64. All rows of one length are rotated alike, so
    their products are kept. A row with NaN or infinity has the scale NaN. With `biased`, each byte
    is unsigned and has 128 added.
  }];
  let arguments = (ins Graph_Array:$source, UnitAttr:$biased);
  let results = (outs Graph_Array:$bytes, Graph_Array:$scales);
  let assemblyFormat = [{
    (`biased` $biased^)? $source attr-dict `:` custom<Type>(type($source))
    `->` custom<Type>(type($bytes)) `,` custom<Type>(type($scales))
  }];
}

def Graph_ReduceOp : Graph_Inferred<"reduce", [Graph_AlongAxis]> {
  let summary = "Reduces one axis to size 1";
  let arguments = (ins Graph_Reduction:$kind, Graph_Array:$source, Graph_Int:$axis);
  let assemblyFormat = "$kind $source `axis` $axis" # bothTypes;
  let helpers = "std::string getLabel() { return stringifyReduction(getKind()).str(); }";
}

def Graph_ScanOp : Graph_Inferred<"scan", [Graph_AlongAxis]> {
  let summary = "Running sums or products along one axis, which include each element itself";
  let arguments = (ins Graph_Reduction:$kind, Graph_Array:$source, Graph_Int:$axis);
  let assemblyFormat = "$kind $source `axis` $axis" # bothTypes;
}

def Graph_TopKOp : Graph_Inferred<"top_k", [Graph_AlongAxis]> {
  let summary = "The positions of the k greatest, or least, along one axis; of equals the first";
  let arguments = (ins Graph_Array:$source, Graph_SizeAttr:$k, Graph_Int:$axis, UnitAttr:$smallest);
  let assemblyFormat = "custom<Size>($k) (`smallest` $smallest^)? `of` $source `axis` $axis"
      # bothTypes;
  let helpers = "void checkPositions(const Ranges& ranges);";
}

def Graph_SoftmaxOp : Graph_Inferred<"softmax", [Graph_AlongAxis]> {
  let summary = "Softmax along one axis";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis);
  let assemblyFormat = "$source `axis` $axis" # bothTypes;
}

class Graph_Norm<string name> : Graph_Inferred<name, [AttrSizedOperandSegments, RowwiseOpInterface,
                                                      EpilogueOpInterface, Graph_SkipsDeadRows]> {
  let arguments = (ins Graph_Array:$source, Optional<Graph_Array>:$gamma,
                       Optional<Graph_Array>:$beta, Graph_Real:$eps,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let assemblyFormat = "$source" # normFactors # thenEpilogue # bothTypes;
  let helpers = "bool isRowwise() { return getType().getRank() > 2; }";
}

def Graph_LayerNormOp : Graph_Norm<"layer_norm"> {
  let summary = "Normalises along the last axis, with the biased variance";
}

def Graph_RmsNormOp : Graph_Norm<"rms_norm"> {
  let summary = "Divides by the root of the mean square along the last axis";
}

def Graph_AttentionOp : Graph_Inferred<"attention", [AttrSizedOperandSegments]> {
  let summary = "softmax(logits(scale q kᵀ, extras...)) v, for each sample and head";
  let description = [{
    Q, k, v and the result are [B, T, H, D], and a head of k or v may serve a group of q's. The
    extras have rank 4, and broadcast to [B, H, queries, keys]. With `safe`, weights that would be
    NaN are 0. With the offsets of `pack_rows` and its steps as [B, T], q and the result are packed
    rows of [B*T, H, D], as are k and v if they have that rank. The extras stay as they were.
  }];
  let arguments = (ins Graph_Array:$q, Graph_Array:$k, Graph_Array:$v,
                       Variadic<Graph_Array>:$extras, Optional<Graph_Array>:$offsets,
                       Optional<Graph_Array>:$steps, Graph_FormulaAttr:$logits, Graph_Real:$scale,
                       UnitAttr:$safe, UnitAttr:$tf32);
  let assemblyFormat = [{
    (`safe` $safe^)? (`tf32` $tf32^)? $q `,` $k `,` $v `scale` $scale `logits`
    custom<Formula>($logits) (`with` `(` $extras^ `:` custom<Types>(type($extras)) `)`)?
    (`packed` `(` $offsets^ `:` custom<Type>(type($offsets)) `)`)?
    (`steps` `(` $steps^ `:` custom<Type>(type($steps)) `)`)? attr-dict
    `:` custom<Type>(type($q)) `,` custom<Type>(type($k)) `,` custom<Type>(type($v))
  }] # toResult;
  let helpers = "static constexpr int kMaxWidth = 256;";
}

def Graph_GroupNormOp
    : Graph_Inferred<"group_norm", [AttrSizedOperandSegments, EpilogueOpInterface]> {
  let summary = "Normalises each sample's groups of channels in [N, H, W, C]. C is static";
  let arguments = (ins Graph_Array:$source, Graph_Int:$groups, Optional<Graph_Array>:$gamma,
                       Optional<Graph_Array>:$beta, Graph_Real:$eps,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let assemblyFormat = "$source `groups` $groups" # normFactors # thenEpilogue # bothTypes;
}

def Graph_RowMaskOp : Graph_Checked<"row_mask"> {
  let summary = "Whether each row is among the first `max_length` of some segment";
  let arguments = (ins Graph_Array:$source, Graph_Int:$max_length);
  let assemblyFormat = "$source `max_length` $max_length" # bothTypes;
}

//===--- Packed rows ------------------------------------------------------------------------===//

def Graph_VisibleKeysOp : Graph_Inferred<"visible_keys"> {
  let summary = "Of [B, T], the keys that some of these queries can see in an attention";
  let description = [{
    The mask is that attention's logits for a score x0 of 0. It hides a key from a query if it is
    at least `gap` below that query's largest. With `blind`, any query whose largest is not finite
    counts as one of them, since it gives NaN.
  }];
  let arguments = (ins Graph_Array:$queries, Variadic<Graph_Array>:$extras, Graph_FormulaAttr:$mask,
                       TypeAttr:$scores, Graph_Real:$gap, UnitAttr:$blind);
  let assemblyFormat = [{
    $queries `mask` custom<Formula>($mask) `with` `(` $extras `:` custom<Types>(type($extras)) `)`
    attr-dict `:` custom<Type>(type($queries))
  }] # toResult;
}

def Graph_PackRowsOp : Graph_Inferred<"pack_rows"> {
  let summary = "Numbers the true positions of bool[B, T] in order";
  let description = [{
    `places` has each position's number, or -1, and `offsets` each sample's first. The others give
    for each number its position b*T + t, its b and its t, and 0 past the last.
  }];
  let arguments = (ins Graph_Array:$source);
  let results = (outs Graph_Array:$places, Graph_Array:$offsets, Graph_Array:$rows,
                      Graph_Array:$samples, Graph_Array:$steps);
  let assemblyFormat = "$source attr-dict `:` custom<Type>(type($source))";
}

def Graph_TakeRowsOp : Graph_Inferred<"take_rows"> {
  let summary = "The rows of the source that the indices name, and zeros where there is no such row";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices);
}

//===--- Positions --------------------------------------------------------------------------===//

def Graph_ArangeOp : Graph_Checked<"arange"> {
  let summary = "The i64 vector start, start + step, and so on";
  let arguments = (ins Graph_SizeAttr:$start, Graph_SizeAttr:$step);
  let assemblyFormat = "`from` custom<Size>($start) `by` custom<Size>($step)" # resultType;
}

// In these a negative index counts from the end, and one outside its axis makes the run fail. So
// none is row-wise: a rewrite could show it the spare rows of a jagged tensor, which hold anything.

def Graph_GatherOp : Graph_Inferred<"gather"> {
  let summary = "The source with one axis replaced by those of the indices, which select along it";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices, Graph_Int:$axis);
}

def Graph_GatherElementsOp : Graph_Inferred<"gather_elements"> {
  let summary = "For each index, the source's element at the same place but for one axis";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices, Graph_Int:$axis);
  let helpers = "void checkPositions(const Ranges& ranges);";
}

def Graph_GatherNdOp : Graph_Inferred<"gather_nd"> {
  let summary = "The slices that tuples of indices select, after some shared leading axes";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices, Graph_Int:$batch_axes);
}

def Graph_ScatterElementsOp : Graph_Inferred<"scatter_elements"> {
  let summary = "The source, with updates at the places that `gather_elements` would read";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices, Graph_Array:$updates,
                       Graph_Int:$axis, OptionalAttr<Graph_Reduction>:$reduction);
  let helpers = "void checkPositions(const Ranges& ranges);";
}

def Graph_ScatterNdOp : Graph_Inferred<"scatter_nd"> {
  let summary = "The source, with updates at the slices that the rows of the indices select";
  let arguments = (ins Graph_Array:$source, Graph_Array:$indices, Graph_Array:$updates,
                       OptionalAttr<Graph_Reduction>:$reduction);
}

//===--- Rearrangements ---------------------------------------------------------------------===//

def Graph_ReshapeOp : Graph_Checked<"reshape", [RowwiseOpInterface]> {
  let summary = "The same elements in row-major order. It copies only if strides cannot say that";
  let arguments = (ins Graph_Array:$source);
  let assemblyFormat = "$source" # bothTypes;
}

def Graph_BroadcastOp : Graph_Checked<"broadcast", [Graph_View]> {
  let summary = "Repeats along new leading axes, and along those of size 1";
  let arguments = (ins Graph_Array:$source, UnitAttr:$view);
  let assemblyFormat = "(`view` $view^)? $source" # bothTypes;
}

def Graph_TransposeOp : Graph_Inferred<"transpose", [Graph_View, RowwiseOpInterface]> {
  let summary = "Axis i of the result is axis `order[i]` of the source";
  let arguments = (ins Graph_Array:$source, DenseI64ArrayAttr:$order, UnitAttr:$view);
  let assemblyFormat = "(`view` $view^)? $source `order` $order" # bothTypes;
  let helpers = "bool isRowwise(); void mergeRowAxes();";
}

def Graph_SliceOp : Graph_Inferred<"slice", [Graph_View, Graph_AlongAxis, Graph_SkipsDeadRows]> {
  let summary = "The positions of one axis from `begin` to before `end`";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis, Graph_SizeAttr:$begin,
                       Graph_SizeAttr:$end, UnitAttr:$view);
  let assemblyFormat = [{
    (`view` $view^)? $source `axis` $axis `from` custom<Size>($begin) `to` custom<Size>($end)
  }] # bothTypes;
  let helpers = "void checkPositions(const Ranges& ranges);";
}

def Graph_SplitOp : Graph_Inferred<"split", [Graph_AlongAxis]> {
  let summary = "Consecutive slices of one axis, from `begin` on, in one kernel";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis, Graph_SizeAttr:$begin,
                       Graph_SizesAttr:$sizes);
  let results = (outs Variadic<Graph_Array>:$results);
  let assemblyFormat = [{
    $source `axis` $axis `from` custom<Size>($begin) `sizes` custom<Sizes>($sizes)
    attr-dict `:` custom<Type>(type($source))
  }] # toResults;
  let helpers = "Sizes getStarts(); void checkPositions(const Ranges& ranges);";
}

def Graph_ConcatOp : Graph_Inferred<"concat", [Graph_AlongAxis, EpilogueOpInterface]> {
  let summary = "Joins tensors along one axis";
  let arguments = (ins Variadic<Graph_Array>:$inputs, Graph_Int:$axis,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let assemblyFormat = "$inputs `axis` $axis" # thenEpilogue # fromInputs # toResult;
  let helpers = "Sizes getStarts();";
}

def Graph_EmptyOp : Graph_Op<"empty", [Graph_Executable]> {
  let summary = "A tensor of unspecified elements, for a chain of inserts to fill";
  let results = (outs Res<Graph_Array, "", [MemAlloc]>:$result);
  let assemblyFormat = resultType;
}

def Graph_InsertOp : Graph_Checked<"insert", [AllTypesMatch<["destination", "result"]>]> {
  let summary = "Part of a concat: the destination, with each input from its start along an axis";
  let description = [{
    The destination comes from `empty` or another `insert` and has no other use, so a whole chain
    shares one buffer. The windows of a chain do not overlap. With `in_place`, the ops that produce
    the inputs write them into their windows, and nothing is copied.
  }];
  let arguments = (ins Graph_Array:$destination, Variadic<Graph_Array>:$inputs, Graph_Int:$axis,
                       Graph_SizesAttr:$starts, OptionalAttr<Graph_FormulaAttr>:$epilogue,
                       UnitAttr:$in_place);
  let assemblyFormat = [{
    (`in_place` $in_place^)? $inputs `into` $destination `axis` $axis `at` custom<Sizes>($starts)
  }] # thenEpilogue # fromInputs # toResult;
  let helpers = "void checkPositions(const Ranges& ranges);";
}

//===--- The registry's operators -----------------------------------------------------------===//

def Graph_CallOp : Graph_Checked<"call", [Graph_FromRegistry]> {
  let summary = "An operator of the registry, with its arguments by name";
  let description = [{
    Where only the elements of offsets tell how many rows the first result has, its type gives a
    number that is enough. The rows to spare are 0.
  }];
  let arguments = (ins StrAttr:$callee, StrArrayAttr:$names, Variadic<Graph_AnyArray>:$tensors,
                       DictionaryAttr:$scalars);
  let results = (outs Variadic<Graph_AnyArray>:$results);
  let assemblyFormat = [{
    $callee custom<Arguments>($names, $tensors, $scalars) attr-dict
    `:` custom<Types>(type($tensors))
  }] # toResults;
}

/// The typed form of a call, for an operator that patterns rewrite. It has the operator's name, its
/// tensors in their order, and an attribute for each scalar, which is absent for None.
class Graph_Operator<string name, list<string> tensors, dag scalars>
    : Graph_Checked<name, [Graph_FromRegistry]> {
  let arguments = !con(!dag(ins, !listsplat(Graph_Array, !size(tensors)), tensors), scalars);
}

def Graph_MatmulOp : Graph_Operator<"matmul", ["a", "b"], (ins BoolAttr:$allow_tf32)>;
def Graph_ToPaddedOp : Graph_Operator<"jagged_to_padded_dense", ["values", "offsets"],
    (ins Graph_Int:$max_length, Graph_Real:$padding_value)>;
def Graph_ToJaggedOp : Graph_Operator<"dense_to_jagged", ["dense", "x_offsets"],
    (ins OptionalAttr<Graph_Int>:$total_L)>;

class Graph_JaggedBmm<string name> : Graph_Operator<name, ["x", "y", "x_offsets"],
    (ins Graph_Int:$N, BoolAttr:$allow_tf32, BoolAttr:$use_fbgemm_kernel)>;
def Graph_JaggedDenseBmmOp : Graph_JaggedBmm<"sll_jagged_dense_bmm">;
def Graph_JaggedJaggedBmmOp : Graph_JaggedBmm<"sll_jagged_jagged_bmm">;
def Graph_JaggedDenseAddOp : Graph_Operator<"sll_jagged_dense_elementwise_add",
    ["x", "x_offsets", "y"], (ins Graph_Int:$max_seq_len, BoolAttr:$use_fbgemm_kernel)>;
def Graph_JaggedSoftmaxOp : Graph_Operator<"sll_jagged_softmax", ["x", "x_offsets"],
    (ins Graph_Int:$max_seq_len, BoolAttr:$use_fbgemm_kernel)>;
def Graph_PoolingAttentionOp : Graph_Operator<"jagged_pooling_attention",
    ["q_weights", "k_weights", "v_weights", "attn_bias", "offsets"],
    (ins Graph_Int:$max_seq_len, Graph_Real:$scale, BoolAttr:$allow_tf32)>;

class Graph_JaggedOutBmm<string name> : Graph_Operator<name,
    ["x", "y", "x_lengths", "x_offsets", "y_lengths", "y_offsets", "z_lengths", "z_offsets"],
    (ins Graph_Int:$max_seq_len, BoolAttr:$allow_tf32)>;
def Graph_JaggedJaggedBmmJaggedOutOp : Graph_JaggedOutBmm<"sll_jagged_jagged_bmm_jagged_out">;
def Graph_ArrayJaggedBmmJaggedOutOp : Graph_JaggedOutBmm<"sll_array_jagged_bmm_jagged_out">;
def Graph_Jagged2SoftmaxOp : Graph_Operator<"sll_jagged2_softmax",
    ["x", "offsets", "offsets_total"], (ins Graph_Int:$max_seq_len, BoolAttr:$transpose)>;
def Graph_JaggedAttentionOp : Graph_Operator<"jagged_attention",
    ["q", "k", "v", "q_offsets", "k_offsets"],
    (ins BoolAttr:$causal, OptionalAttr<Graph_Real>:$scale, OptionalAttr<Graph_Int>:$window,
         BoolAttr:$allow_tf32, OptionalAttr<Graph_Int>:$longest,
         OptionalAttr<Graph_Int>:$max_length, OptionalAttr<Graph_Real>:$softcap,
         OptionalAttr<Graph_Real>:$dropout, OptionalAttr<Graph_Int>:$seed)>;

#endif
