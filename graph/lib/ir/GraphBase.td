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

def Graph_AnyArray : TypeDef<Graph_Dialect, "Array"> {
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

/// What ops compute with. Other dtypes only enter and leave a model, and pass to users' operators.
def Graph_Array : ConfinedType<Graph_AnyArray,
    [CPred<"is_operator_dtype(::llvm::cast<::mlir::graph::ArrayType>($_self).getDtype())">],
    "a tensor of bool, i8 to i64, f16, bf16 or f32", "::mlir::graph::ArrayType">;

/// Holds the C++ type of this name, in brackets around the bare form that ops print.
class Graph_Attr<string name> : AttrDef<Graph_Dialect, name> {
  let mnemonic = !tolower(name);
  let parameters = (ins Graph_ByReference<"::serra::graph::" # name>:$value);
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = !subst("NAME", name, [{
    Attribute $cppClass::parse(AsmParser& in, Type) {
      return parseBracketed<$cppClass>(in, parseNAME);
    }
    void $cppClass::print(AsmPrinter& out) const { printBracketed(out, printNAME, *this); }
  }]);
}

/// Builders take its value, and accessors give it as `type`.
class Graph_ValueAttr<string name, string type> : Graph_Attr<name> {
  let returnType = type;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::mlir::graph::" # name # "Attr::get($_builder.getContext(), $0)";
}

def Graph_SizeAttr : Graph_ValueAttr<"Size", "::serra::graph::Size">;
def Graph_SizesAttr : Graph_ValueAttr<"Sizes", "const ::serra::graph::Sizes&">;
def Graph_FormulaAttr : Graph_Attr<"Formula"> {
  let summary = "what is computed for each element; see formula.h";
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
    I32EnumAttrCase<"min", 3>, I32EnumAttrCase<"prod", 4>]> {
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
