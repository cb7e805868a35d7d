#include "jit/lib/compiler/traced_kernel.h"

#include "dsl/lib/trace.h"
#include "jit/lib/settings.h"
#include "serra/mlir/Analysis/NarrowOffsets.h"
#include "serra/mlir/Passes.h"
#include "serra/runtime/error.h"

#include "mlir/IR/Verifier.h"

namespace serra::jit {
namespace {

using detail::Trace;

std::string entry_name(std::string_view name) {
  constexpr std::size_t longest = 64;
  std::string entry = "kernel_";
  for (char c : name.substr(0, longest))
    entry += llvm::isAlnum(c) ? c : '_';
  return entry;
}

mlir::DialectRegistry dialects() {
  mlir::DialectRegistry registry;
  mlir::tile::registerDialects(registry);
  return registry;
}

Pointer add_pointer(Trace& trace, const TensorClass& tensor) {
  return trace.add_pointer(tensor.dtype, tensor.aligned ? TensorClass::alignment : 1, tensor.rank);
}

/// The arguments are in the order of `Binding::slots`.
View add_view(Trace& trace, const TensorClass& tensor) {
  auto add_count = [&](bool aligned) {
    return trace.add_scalar(DType::i64,
                            aligned ? TensorClass::alignment / size_of(tensor.dtype) : 1);
  };
  Pointer data = add_pointer(trace, tensor);
  Index sizes, strides;
  for (int axis = 0; axis < tensor.rank; ++axis)
    sizes.emplace_back(add_count(tensor.width_aligned && axis == tensor.rank - 1));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    Tile stride = add_count(tensor.aligned_strides >> axis & 1);
    strides.push_back(tensor.unit_strides >> axis & 1 ? Operand(1) : Operand(stride));
  }
  return {data, sizes, strides};
}

TracedArgument add_argument(Trace& trace, const Parameter& parameter,
                            const LaunchArgument::Value& value) {
  switch (parameter.kind) {
  case Parameter::Kind::constant:
    return std::get<Literal>(value);
  case Parameter::Kind::scalar:
    return trace.add_scalar(*parameter.dtype);
  case Parameter::Kind::stride: {
    const TensorClass known = TensorClass::of_stride(std::get<Literal>(value).integer());
    const Tile stride =
        trace.add_scalar(DType::i64, known.aligned_strides ? TensorClass::alignment : 1);
    return known.unit_strides ? trace.tile(trace.b.i64(1)) : stride;
  }
  case Parameter::Kind::dense:
    return add_view(trace, TensorClass::of(*std::get<const Tensor*>(value)));
  case Parameter::Kind::offsets:
    return add_view(trace, TensorClass::of_offsets(*std::get<const Tensor*>(value)));
  case Parameter::Kind::pointer:
    return add_pointer(trace, TensorClass::of_pointer(*std::get<const Tensor*>(value)));
  case Parameter::Kind::jagged: {
    const JaggedTensor& jagged = *std::get<const JaggedTensor*>(value);
    View values = add_view(trace, TensorClass::of(jagged.values));
    return JaggedView(values, add_view(trace, TensorClass::of_offsets(jagged.offsets)));
  }
  case Parameter::Kind::dense_list:
    break;
  }
  std::vector<View> views;
  for (const Tensor& tensor : std::get<std::span<const Tensor>>(value))
    views.push_back(add_view(trace, TensorClass::of(tensor)));
  return views;
}

} // namespace

TracedKernel::TracedKernel(const Signature& signature, const Kernel::Body& body,
                           const LaunchOptions& options, std::span<const LaunchArgument> arguments,
                           Hazards hazards)
    : signature(signature), options(options), entry(entry_name(signature.name)),
      context_(dialects(), mlir::MLIRContext::Threading::DISABLED) {
  context_.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error || !errors_.empty())
      return;
    mlir::tile::SourceLine source = mlir::tile::sourceLine(diagnostic.getLocation());
    errors_ = fmt::format("{}:{}: {}", source.file.str(), source.line, diagnostic.str());
  });
  context_.printOpOnDiagnostic(false);

  count({.traced = 1});
  Trace trace(context_, options.allow_tf32, signature.where);
  {
    std::vector<TracedArgument> traced;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      detail::At at(signature.where);
      traced.push_back(add_argument(trace, signature.parameters[i], arguments[i].value()));
    }
    body(traced);
  }
  module_ = trace.finish(entry, options.warps);
  mlir::Operation* kernel = module_->lookupSymbol(entry);
  if (hazards.overlap)
    kernel->setAttr(mlir::tile::kOverlappingAttr, mlir::UnitAttr::get(&context_));
  // No launch can tell how large the tensor at an address is.
  const auto at_address = [](mlir::tile::IntToPtrOp) { return mlir::WalkResult::interrupt(); };
  if (hazards.overflow || kernel->walk(at_address).wasInterrupted())
    mlir::tile::widenOffsets(kernel);
}

void TracedKernel::verify() const {
  if (mlir::failed(mlir::verify(*module_)))
    throw_errors<CompileError>();
}

std::string TracedKernel::text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module().print(stream, mlir::OpPrintingFlags().enableDebugInfo().assumeVerified());
  return text;
}

} // namespace serra::jit
