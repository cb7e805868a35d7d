// The ops of the graph dialect. Axes count from 0, and shapes broadcast as in NumPy.

#ifndef SERRA_GRAPH_OPS_TD
#define SERRA_GRAPH_OPS_TD

include "graph/lib/ir/GraphBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits> {
  // Parts of assembly formats.
  string resultType = " attr-dict `:` custom<Type>(type($result))";
  string bothTypes = " attr-dict `:` custom<Type>(type($source)) `->` custom<Type>(type($result))";
  string thenEpilogue = " (`then` custom<Formula>($epilogue)^)? ";
  string normFactors = [{
    (`gamma` `(` $gamma^ `:` custom<Type>(type($gamma)) `)`)?
    (`beta` `(` $beta^ `:` custom<Type>(type($beta)) `)`)?
    `eps` $eps
  }];
}

/// Its `infer` gives its result types, or throws an ArgumentError that says what is wrong.
class Graph_Inferred<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor]> {
  code helpers = "";
  let extraClassDeclaration = "static SmallVector<Type> infer(Adaptor op);" # helpers;
  let extraClassDefinition = [{
    LogicalResult $cppClass::inferReturnTypes(MLIRContext*, std::optional<Location> location,
                                              Adaptor op, SmallVectorImpl<Type>& types) {
      return reportErrors(location, [&] { types.append(infer(op)); });
    }
  }];
}

/// Its result type is its own choice, which `check` throws an ArgumentError about if it is wrong.
class Graph_Checked<string mnemonic, list<Trait> traits = [Pure]> : Graph_Op<mnemonic, traits> {
  code helpers = "";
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

def Graph_DimOp : Graph_Checked<"dim", [HasParent<"ModelOp">]> {
  let summary = "Declares a dimension, which each run reads from the shapes of its inputs";
  let arguments = (ins StrAttr:$name, Graph_Int:$min, Graph_Int:$max,
                       OptionalAttr<DenseI64ArrayAttr>:$hints);
  let assemblyFormat = "$name `from` $min `to` $max (`hints` $hints^)? attr-dict";
  let helpers = "Dimension getDimension();";
}

def Graph_InputOp : Graph_Checked<"input", [HasParent<"ModelOp">]> {
  let summary = "A tensor that each run is given";
  let description = [{
    With `divides`, it is the offsets of a jagged tensor with that many rows of values.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Graph_SizeAttr>:$divides);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$name (`divides` custom<Size>($divides)^)?" # resultType;
}

def Graph_OutputOp : Graph_Op<"output", [HasParent<"ModelOp">]> {
  let summary = "A tensor that each run gives";
  let arguments = (ins StrAttr:$name, Graph_Array:$value);
  let assemblyFormat = "$name $value attr-dict `:` custom<Type>(type($value))";
}

//===--- Constants --------------------------------------------------------------------------===//

def Graph_ConstantOp : Graph_Checked<"constant"> {
  let summary = "The weight of this name, which is given when the graph is compiled";
  let arguments = (ins StrAttr:$name);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$name" # resultType;
}

def Graph_FillOp : Graph_Checked<"fill"> {
  let summary = "One number everywhere. It takes the memory of one element";
  let arguments = (ins Graph_Real:$value);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$value" # resultType;
}

def Graph_PrecomputeOp : Graph_Op<"precompute", [Pure, HasParent<"ModelOp">, NoRegionArguments,
                                                 SingleBlock]> {
  let summary = "Ops on constants alone, which run once when the graph is compiled";
  let results = (outs Variadic<Graph_Array>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "attr-dict `:` custom<Types>(type($results)) $bodyRegion";
  let hasRegionVerifier = 1;
}

def Graph_YieldOp : Graph_Op<"yield", [Pure, Terminator, HasParent<"PrecomputeOp">]> {
  let arguments = (ins Variadic<Graph_Array>:$values);
  let assemblyFormat = "$values attr-dict `:` custom<Types>(type($values))";
}

//===--- Computations -----------------------------------------------------------------------===//

def Graph_MapOp : Graph_Inferred<"map"> {
  let summary = "A formula on each element. Its results all have the inputs' common shape";
  let arguments = (ins Graph_FormulaAttr:$formula, Variadic<Graph_Array>:$inputs);
  let results = (outs Variadic<Graph_Array>:$results);
  let assemblyFormat = [{
    custom<Formula>($formula) $inputs attr-dict
    `:` custom<Types>(type($inputs)) `->` custom<Types>(type($results))
  }];
}

def Graph_GemmOp : Graph_Inferred<"gemm"> {
  let summary = "A matrix product of the last two axes, for each position of the others";
  let description = [{
    Row-major A is [..., M, K], B is [..., K, N] and the result is [..., M, N]; column-major swaps
    the last two. The leading axes broadcast, so this is both gemm and bmm. The epilogue's x0 is the
    product, summed in f32, and its other inputs are the extras, which broadcast to the result.
  }];
  let arguments = (ins Graph_GemmLayout:$layout, Graph_Array:$a, Graph_Array:$b,
                       Variadic<Graph_Array>:$extras, OptionalAttr<Graph_FormulaAttr>:$epilogue,
                       UnitAttr:$tf32);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$layout (`tf32` $tf32^)? $a `,` $b" # thenEpilogue # [{
    (`with` `(` $extras^ `:` custom<Types>(type($extras)) `)`)? attr-dict
    `:` custom<Type>(type($a)) `,` custom<Type>(type($b)) `->` custom<Type>(type($result))
  }];
}

def Graph_ReduceOp : Graph_Inferred<"reduce"> {
  let summary = "Reduces one axis to size 1";
  let arguments = (ins Graph_Reduction:$kind, Graph_Array:$source, Graph_Int:$axis);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$kind $source `axis` $axis" # bothTypes;
}

def Graph_SoftmaxOp : Graph_Inferred<"softmax"> {
  let summary = "Softmax along one axis";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$source `axis` $axis" # bothTypes;
}

def Graph_LayerNormOp : Graph_Inferred<"layer_norm", [AttrSizedOperandSegments]> {
  let summary = "Normalises along the last axis, with the biased variance";
  let arguments = (ins Graph_Array:$source, Optional<Graph_Array>:$gamma,
                       Optional<Graph_Array>:$beta, Graph_Real:$eps,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$source" # normFactors # thenEpilogue # bothTypes;
}

def Graph_GroupNormOp : Graph_Inferred<"group_norm", [AttrSizedOperandSegments]> {
  let summary = "Normalises each sample's groups of channels in [N, H, W, C]. C is static";
  let arguments = (ins Graph_Array:$source, Graph_Int:$groups, Optional<Graph_Array>:$gamma,
                       Optional<Graph_Array>:$beta, Graph_Real:$eps,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$source `groups` $groups" # normFactors # thenEpilogue # bothTypes;
}

def Graph_RowMaskOp : Graph_Checked<"row_mask"> {
  let summary = "Whether each row is among the first `max_length` of some segment";
  let arguments = (ins Graph_Array:$source, Graph_Int:$max_length);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$source `max_length` $max_length" # bothTypes;
}

def Graph_CallOp : Graph_Checked<"call"> {
  let summary = "An operator of the registry, with its arguments by name";
  let description = [{
    Where only the elements of offsets tell how many rows the first result has, its type gives a
    number that is enough. The rows to spare are 0.
  }];
  let arguments = (ins StrAttr:$callee, StrArrayAttr:$names, Variadic<Graph_Array>:$tensors,
                       DictionaryAttr:$scalars);
  let results = (outs Variadic<Graph_Array>:$results);
  let assemblyFormat = [{
    $callee custom<Arguments>($names, $tensors, $scalars) attr-dict
    `:` custom<Types>(type($tensors)) `->` custom<Types>(type($results))
  }];
  let helpers = [{
    /// Throws ArgumentError.
    static SmallVector<Type> infer(StringRef callee, ArrayAttr names, ValueRange tensors,
                                   DictionaryAttr scalars, const std::optional<Size>& rows);
    /// Null if it is not given.
    Value getTensor(StringRef name);
    /// As it is given, or else the schema's default.
    serra::Argument getScalar(StringRef name);
  }];
}

//===--- Rearrangements ---------------------------------------------------------------------===//

def Graph_ReshapeOp : Graph_Checked<"reshape"> {
  let summary = "The same elements in row-major order. It copies only if strides cannot say that";
  let arguments = (ins Graph_Array:$source);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$source" # bothTypes;
}

def Graph_BroadcastOp : Graph_Checked<"broadcast"> {
  let summary = "Repeats along new leading axes, and along those of size 1";
  let arguments = (ins Graph_Array:$source, UnitAttr:$view);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "(`view` $view^)? $source" # bothTypes;
}

def Graph_TransposeOp : Graph_Inferred<"transpose"> {
  let summary = "Axis i of the result is axis `order[i]` of the source";
  let arguments = (ins Graph_Array:$source, DenseI64ArrayAttr:$order, UnitAttr:$view);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "(`view` $view^)? $source `order` $order" # bothTypes;
}

def Graph_SliceOp : Graph_Inferred<"slice"> {
  let summary = "The positions of one axis from `begin` to before `end`";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis, Graph_SizeAttr:$begin,
                       Graph_SizeAttr:$end, UnitAttr:$view);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = [{
    (`view` $view^)? $source `axis` $axis `from` custom<Size>($begin) `to` custom<Size>($end)
  }] # bothTypes;
}

def Graph_SplitOp : Graph_Inferred<"split"> {
  let summary = "Consecutive slices of one axis, from `begin` on, in one kernel";
  let arguments = (ins Graph_Array:$source, Graph_Int:$axis, Graph_SizeAttr:$begin,
                       Graph_SizesAttr:$sizes);
  let results = (outs Variadic<Graph_Array>:$results);
  let assemblyFormat = [{
    $source `axis` $axis `from` custom<Size>($begin) `sizes` custom<Sizes>($sizes) attr-dict
    `:` custom<Type>(type($source)) `->` custom<Types>(type($results))
  }];
  let helpers = "Sizes getStarts();";
}

def Graph_ConcatOp : Graph_Inferred<"concat"> {
  let summary = "Joins tensors along one axis";
  let arguments = (ins Variadic<Graph_Array>:$inputs, Graph_Int:$axis,
                       OptionalAttr<Graph_FormulaAttr>:$epilogue);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = "$inputs `axis` $axis" # thenEpilogue # [{
    attr-dict `:` custom<Types>(type($inputs)) `->` custom<Type>(type($result))
  }];
  let helpers = "Sizes getStarts();";
}

def Graph_EmptyOp : Graph_Op<"empty"> {
  let summary = "A tensor of unspecified elements, for a chain of inserts to fill";
  let results = (outs Res<Graph_Array, "", [MemAlloc]>:$result);
  let assemblyFormat = resultType;
}

def Graph_InsertOp : Graph_Checked<"insert", [Pure, AllTypesMatch<["destination", "result"]>]> {
  let summary = "Part of a concat: the destination, with each input from its start along an axis";
  let description = [{
    The destination comes from `empty` or another `insert` and has no other use, so a whole chain
    shares one buffer. The windows of a chain do not overlap. With `in_place`, the ops that produce
    the inputs write them into their windows, and nothing is copied.
  }];
  let arguments = (ins Graph_Array:$destination, Variadic<Graph_Array>:$inputs, Graph_Int:$axis,
                       Graph_SizesAttr:$starts, OptionalAttr<Graph_FormulaAttr>:$epilogue,
                       UnitAttr:$in_place);
  let results = (outs Graph_Array:$result);
  let assemblyFormat = [{
    (`in_place` $in_place^)? $inputs `into` $destination `axis` $axis `at` custom<Sizes>($starts)
  }] # thenEpilogue # [{
    attr-dict `:` custom<Types>(type($inputs)) `->` custom<Type>(type($result))
  }];
}

#endif
