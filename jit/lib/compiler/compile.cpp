#include "jit/lib/compiler/compile.h"

#include "jit/lib/cache/build_id.h"
#include "jit/lib/compiler/fingerprint.h"
#include "jit/lib/nvrtc/library.h"
#include "jit/lib/specialization.h"
#include "serra/mlir/Dialect/Tile.h"
#include "serra/mlir/Passes.h"
#include "serra/mlir/Target/Host.h"
#include "serra/mlir/Target/Ptx.h"
#include "support/fail.h"
#include "support/gpus.h"

#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"

#include <fstream>

namespace serra::jit {
namespace {

namespace tile = mlir::tile;

/// The files of one variant: "<entry>.<target>.<key>.<number>-<stage>".
class Dump {
public:
  Dump(const std::filesystem::path& directory, const std::string& stem)
      : prefix_(directory / stem) {}

  void add(std::string stage, std::string text) {
    files_.emplace_back(std::move(stage), std::move(text));
  }

  void write() const {
    std::error_code ignored; // Opening a file reports it.
    std::filesystem::create_directories(prefix_.parent_path(), ignored);
    for (auto [number, file] : llvm::enumerate(files_)) {
      std::string path = fmt::format("{}.{:02}-{}", prefix_.string(), number, file.first);
      if (!(std::ofstream(path) << file.second << std::flush))
        fail("cannot write {}: {}", path, std::generic_category().message(errno));
    }
  }

private:
  std::filesystem::path prefix_;
  std::vector<std::pair<std::string, std::string>> files_;
};

struct Observer : mlir::PassInstrumentation {
  Observer(const TracedKernel& kernel, std::optional<Dump>& dump, std::string& failed_pass)
      : kernel(kernel), dump(dump), failed_pass(failed_pass) {}

  void runAfterPass(mlir::Pass* pass, mlir::Operation*) override {
    if (dump && !pass->getArgument().empty())
      dump->add(pass->getArgument().str() + ".mlir", kernel.text());
  }
  void runAfterPassFailed(mlir::Pass* pass, mlir::Operation*) override {
    if (failed_pass.empty())
      failed_pass = pass->getArgument();
  }

  const TracedKernel& kernel;
  std::optional<Dump>& dump;
  std::string& failed_pass;
};

void lower(TracedKernel& kernel, const Target& target, bool verify, std::optional<Dump>& dump) {
  mlir::PassManager passes(kernel.module().getContext());
  if (target.is_gpu()) {
    tile::GpuPipelineOptions options;
    options.arch = target.capability;
    options.stages = kernel.options.stages;
    options.sharedLimit = target.shared_limit;
    options.specialize = target.specializes;
    tile::buildGpuPipeline(passes, options);
  } else {
    tile::CpuPipelineOptions options;
    options.features = target.cpu_features;
    tile::buildCpuPipeline(passes, options);
  }
  std::string failed_pass;
  passes.enableVerifier(verify);
  passes.addInstrumentation(std::make_unique<Observer>(kernel, dump, failed_pass));
  if (mlir::succeeded(passes.run(kernel.module())))
    return;
  if (dump)
    dump->write();
  // These enforce limits. Any other pass must handle all that they let through.
  if (failed_pass.starts_with("tile-check") || failed_pass == "tile-plan-memory")
    kernel.throw_errors<CompileError>();
  kernel.throw_errors<InternalError>();
}

} // namespace

Target Target::of(Device device, const Settings& settings) {
  if (device.is_cpu())
    return {.cpu_features = settings.cpu_features};
  int capability = device.compute_capability();
  if (capability < oldest_gpu.capability)
    fail<DeviceError>("{} is sm_{}, and Serra needs {} or later", to_string(device), capability,
                      oldest_gpu.name);
  return {.capability = capability,
          .shared_limit = static_cast<i64>(device.shared_memory_limit()),
          .specializes = jit::specializes(device, settings)};
}

bool may_specialize(const Settings& settings) {
  const Nvrtc* nvrtc = Nvrtc::find();
  return settings.warp_specialization && (!nvrtc || nvrtc->cuda_version() >= tensor_maps_cuda);
}

[[maybe_unused]] static const bool is_registered = (compiler_specializes = may_specialize);

std::string Target::name() const {
  return is_gpu() ? gpu_name(capability) : "cpu";
}

std::optional<Binary> Binary::from_entry(DiskCache::Entry entry) {
  Binary binary;
  if (entry.size() != 7 || !llvm::to_integer(entry[0], binary.memory_bytes) ||
      !llvm::to_integer(entry[5], binary.threads) ||
      !llvm::to_integer(entry[6], binary.scratch_bytes))
    return std::nullopt;
  binary.object = std::move(entry[1]);
  binary.assembly = {std::move(entry[2]), std::move(entry[3]), std::move(entry[4])};
  return binary;
}

DiskCache::Entry Binary::to_entry() const {
  return {std::to_string(memory_bytes),
          object,
          assembly.cubin,
          assembly.ptx,
          assembly.log,
          std::to_string(threads),
          std::to_string(scratch_bytes)};
}

Key cache_key(const TracedKernel& kernel, const Target& target) {
  // The IR holds the number of warps, and says of each dot whether it may use TF32.
  Hasher hasher;
  hasher.add(build_id())
      .add(fingerprint(kernel.module()))
      .add(kernel.options.allow_tf32)
      .add(target.name());
  if (target.is_gpu())
    return hasher.add(kernel.options.stages)
        .add(target.shared_limit)
        .add(target.portable)
        .add(target.specializes)
        .add(nvrtc_build_id())
        .finish();
  tile::CpuTarget cpu = tile::CpuTarget::withFeatures(target.cpu_features);
  return hasher.add(cpu.name).add(cpu.features).finish();
}

Binary compile(TracedKernel& kernel, const Target& target, const Settings& settings,
               const Key& key) {
  std::optional<Dump> dump;
  if (!settings.dump_directory.empty()) {
    dump.emplace(settings.dump_directory,
                 fmt::format("{}.{}.{}", kernel.entry, target.name(), key.hex().substr(0, 8)));
    dump->add("traced.mlir", kernel.text());
  }
  lower(kernel, target, settings.verify_passes, dump);

  auto checked = [&](mlir::FailureOr<std::string> code) {
    if (mlir::failed(code))
      kernel.throw_errors<InternalError>();
    return std::move(*code);
  };
  tile::CpuTarget cpu = tile::CpuTarget::withFeatures(target.cpu_features);
  std::string ptx =
      target.is_gpu() ? checked(tile::emitPtx(kernel.module(), target.capability)) : "";
  if (dump) {
    if (target.is_gpu())
      dump->add("llvm.ptx", ptx);
    else
      dump->add("llvm.s",
                checked(tile::emitHostCode(kernel.module(), cpu, tile::HostFormat::Assembly)));
    dump->write();
  }

  Binary binary;
  mlir::Operation* function = kernel.module().lookupSymbol(kernel.entry);
  binary.memory_bytes = function->getAttrOfType<mlir::IntegerAttr>(tile::kMemoryAttr).getInt();
  if (target.is_gpu()) {
    binary.threads = static_cast<int>(tile::numWarps(function) * tile::kWarpSize);
    if (auto scratch = function->getAttrOfType<mlir::IntegerAttr>(tile::kScratchAttr))
      binary.scratch_bytes = scratch.getInt();
    const auto start = std::chrono::steady_clock::now();
    binary.assembly = assemble(ptx, kernel.entry, target.name());
    count({.assemble_ms = milliseconds_since(start)});
    if (target.portable)
      binary.assembly.ptx = std::move(ptx);
  } else {
    binary.object = checked(tile::emitHostCode(kernel.module(), cpu, tile::HostFormat::Object));
  }
  return binary;
}

} // namespace serra::jit
