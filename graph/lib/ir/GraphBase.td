// The graph dialect, with its type and attributes.

#ifndef SERRA_GRAPH_BASE_TD
#define SERRA_GRAPH_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::mlir::graph";
  let summary = "Whole models, as operations on tensors of bounded symbolic size";
  let description = [{
    Every op has value semantics. `view` and `in_place` only say where a value is kept, and the
    lowering copies wherever it cannot honour them, so dropping one never changes a result.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    /// Adds to the number of times that a rule has rewritten something in this context.
    void countRewrites(StringRef rule, int64_t times);
    /// Gives those numbers, and starts again.
    std::map<std::string, int64_t> takeRewrites();

  private:
    std::mutex counting;
    std::map<std::string, int64_t> rewrites;
  }];
}

class Graph_ByReference<string type> : AttrOrTypeParameter<type, ""> {
  let cppAccessorType = "const " # type # "&";
}

def Graph_Array : TypeDef<Graph_Dialect, "Array"> {
  let mnemonic = "tensor";
  let summary = "tensor whose sizes are polynomials in the model's dimensions";
  let description = [{ Ops print it bare: `f16[B, 4*T + 1, 64]`. }];
  let parameters = (ins "::serra::DType":$dtype, Graph_ByReference<"::serra::graph::Sizes">:$shape);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int getRank() const { return static_cast<int>(getShape().size()); }
    ArrayType withShape(const Sizes& shape) const { return get(getContext(), getDtype(), shape); }
    ArrayType withSize(int64_t axis, const Size& size) const;
    Typed getTyped() const { return {getDtype(), getShape()}; }
    std::string str() const { return to_string(getTyped()); }
  }];
}

def Graph_SizeAttr : AttrDef<Graph_Dialect, "Size"> {
  let mnemonic = "size";
  let parameters = (ins Graph_ByReference<"::serra::graph::Size">:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::serra::graph::Size";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::mlir::graph::SizeAttr::get($_builder.getContext(), $0)";
}

def Graph_SizesAttr : AttrDef<Graph_Dialect, "Sizes"> {
  let mnemonic = "sizes";
  let parameters = (ins Graph_ByReference<"::serra::graph::Sizes">:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "const ::serra::graph::Sizes&";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::mlir::graph::SizesAttr::get($_builder.getContext(), $0)";
}

def Graph_FormulaAttr : AttrDef<Graph_Dialect, "Formula"> {
  let mnemonic = "formula";
  let summary = "what is computed for each element; see formula.h";
  let parameters = (ins Graph_ByReference<"::serra::graph::Formula">:$value);
  let hasCustomAssemblyFormat = 1;
}

// A bit is set for each of A, B and the result, from the highest, that is column-major.
def Graph_GemmLayout : I32EnumAttr<"GemmLayout", "row- or column-major A, B and result", [
    I32EnumAttrCase<"rrr", 0>, I32EnumAttrCase<"rrc", 1>, I32EnumAttrCase<"rcr", 2>,
    I32EnumAttrCase<"rcc", 3>, I32EnumAttrCase<"crr", 4>, I32EnumAttrCase<"crc", 5>,
    I32EnumAttrCase<"ccr", 6>, I32EnumAttrCase<"ccc", 7>]> {
  let cppNamespace = "::mlir::graph";
}

def Graph_Reduction : I32EnumAttr<"Reduction", "kind of reduction", [
    I32EnumAttrCase<"sum", 0>, I32EnumAttrCase<"mean", 1>, I32EnumAttrCase<"max", 2>,
    I32EnumAttrCase<"min", 3>]> {
  let cppNamespace = "::mlir::graph";
}

def Graph_Int : SignlessIntegerAttrBase<I64, "64-bit integer"> {
  let returnType = "int64_t";
  let convertFromStorage = "$_self.getInt()";
}

def Graph_Real : FloatAttrBase<F64, "64-bit float"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

#endif
