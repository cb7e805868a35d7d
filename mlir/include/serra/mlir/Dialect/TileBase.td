// The tile dialect, with its types and attributes.

#ifndef SERRA_TILE_BASE_TD
#define SERRA_TILE_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mlir::tile";
  let summary = "Programs over small, statically shaped tiles of large arrays";
  let description = [{
    A kernel is a `func.func` that runs once for each point of a three-dimensional grid. Its
    values are scalars, pointers and tiles. A tile is a builtin `tensor` whose sizes are powers
    of two; `arith`, `math` and `scf` work on it as they are, and this dialect adds the rest.

    Memory accesses through one argument take effect in program order. Accesses through different
    arguments are ordered only by the data that flows between them.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::scf::SCFDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasCanonicalizer = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "layout";
  let summary = "Which slot of which GPU thread holds each element; see LinearLayout.h";
  let parameters = (ins OptionalArrayRefParameter<"unsigned">:$slots,
                        OptionalArrayRefParameter<"unsigned">:$lanes,
                        OptionalArrayRefParameter<"unsigned">:$warps);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static LayoutAttr get(MLIRContext* context, const LinearLayout& layout);
    LinearLayout getValue() const;
  }];
}

def Tile_PointerType : TypeDef<Tile_Dialect, "Pointer"> {
  let mnemonic = "ptr";
  let summary = "pointer to global memory";
  let description = [{ An `i1` takes one byte in memory, and any non-zero byte is true. }];
  let parameters = (ins "Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
}

def Tile_SharedType : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "buffer in GPU shared memory";
  let description = [{
    Holds `stages` tiles. The slots of its layout are the element offsets within one stage.
  }];
  let parameters = (ins "unsigned":$stages, "RankedTensorType":$tile, Tile_LayoutAttr:$layout);
  let assemblyFormat = "`<` $stages `x` $tile `,` qualified($layout) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getStageBytes() const;
  }];
}

def Tile_TokenType : TypeDef<Tile_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "group of asynchronous copies";
  let description = [{ Only a loop or a `tile.async_wait` takes it. }];
}

def Tile_AtomicKind : I32EnumAttr<"AtomicKind", "atomic update", [
    I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Min", 1, "min">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"And", 3, "and">,
    I32EnumAttrCase<"Or", 4, "or">, I32EnumAttrCase<"Xor", 5, "xor">,
    I32EnumAttrCase<"Exchange", 6, "exch">, I32EnumAttrCase<"CompareExchange", 7, "cas">,
    I32EnumAttrCase<"UMin", 8, "umin">, I32EnumAttrCase<"UMax", 9, "umax">,
    I32EnumAttrCase<"Load", 10, "load">]> {
  let cppNamespace = "::mlir::tile";
}

def Tile_Fp8 : I32EnumAttr<"Fp8", "the format of 8-bit floats that are held as i8", [
    I32EnumAttrCase<"E4M3", 0, "e4m3">, I32EnumAttrCase<"E5M2", 1, "e5m2">]> {
  let cppNamespace = "::mlir::tile";
}

def Tile_Scalar : AnyTypeOf<[I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64]>;
def Tile_Tile : Type<And<[StaticShapeTensorOf<[Tile_Scalar]>.predicate,
                          CPred<"::mlir::tile::hasTileShape($_self)">]>,
                     "tile whose sizes are powers of two", "::mlir::RankedTensorType">;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile]>;

// Effects name the operand that they reach, and a resource that says how. See Analysis/Effects.h.
def Tile_StartedCopy : Resource<"::mlir::tile::StartedCopy">;
def Tile_LandedCopy : Resource<"::mlir::tile::LandedCopy">;
def Tile_Ordering : Resource<"::mlir::tile::Ordering">;

// On a GPU, the memory through which an op's warps exchange elements, across a barrier.
def Tile_Scratch : Arg<Optional<Tile_SharedType>, "", [MemWriteAt<0>, MemReadAt<1>]>;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits> {
  string scratchFormat = " (`scratch` $scratch^ `:` qualified(type($scratch)))? ";
}

#endif
