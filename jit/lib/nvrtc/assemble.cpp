#include "jit/lib/nvrtc/assemble.h"

#include "jit/lib/nvrtc/library.h"
#include "jit/lib/nvrtc/wrapper.h"

#include <algorithm>
#include <charconv>
#include <climits>

namespace serra::jit {
namespace {

int capability_of(std::string_view arch) {
  int capability = 0;
  if (!arch.starts_with("sm_") ||
      std::from_chars(arch.begin() + 3, arch.end(), capability).ec != std::errc())
    fail("'{}' is not a GPU architecture, such as sm_80 or sm_90a", arch);
  return capability;
}

/// The number in "... 168 registers", given " registers".
std::optional<int> number_before(std::string_view log, std::string_view unit) {
  for (std::size_t end = 0; (end = log.find(unit, end + 1)) != std::string_view::npos;) {
    const std::size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
    if (int value = 0; std::from_chars(&log[begin], &log[end], value).ec == std::errc())
      return value;
  }
  return std::nullopt;
}

Assembly compile(const Nvrtc& nvrtc, const PtxModule& module, std::string_view arch) {
  const Wrapper wrapper(module);
  Nvrtc::Output output = nvrtc.compile(wrapper.source, arch);
  if (!output.succeeded)
    fail<InternalError>("NVRTC {} rejected kernel {} for {}:\n{}", nvrtc.version(), module.entry,
                        arch, output.log);
  return {std::move(output.cubin), wrapper.restore_file_names(output.ptx), std::move(output.log)};
}

/// The most programs for a multiprocessor that leave each thread more than `registers`; 0 if a
/// thread can have no more.
int programs_with_more_than(int registers, int threads) {
  // Each of four schedulers has 512 registers for each lane, which its warps take in eights.
  constexpr int schedulers = 4, pool = 512, unit = 8, most = 255, warp_size = 32;
  const int warps = schedulers * (pool / (registers / unit * unit + unit));
  return registers < most ? warps / ((threads + warp_size - 1) / warp_size) : 0;
}

} // namespace

std::optional<Resources> Assembly::resources() const {
  const auto registers = number_before(log, " registers");
  const auto stack = number_before(log, " bytes stack frame");
  const auto stores = number_before(log, " bytes spill stores");
  const auto loads = number_before(log, " bytes spill loads");
  if (!registers || !stack || !stores || !loads)
    return std::nullopt;
  return Resources{*registers, *stack, *stores, *loads};
}

Assembly assemble(std::string_view ptx, std::string_view entry, std::string_view arch) {
  const int capability = capability_of(arch);
  const Nvrtc* nvrtc = Nvrtc::find();
  if (!nvrtc || !nvrtc->supports(capability))
    return {.ptx = std::string(ptx)};

  PtxModule module = PtxModule::parse(ptx);
  if (module.entry != entry)
    fail<InternalError>("the PTX of kernel {} defines {} instead", entry, module.entry);
  Assembly assembly = compile(*nvrtc, module, arch);
  if (!module.threads || module.min_blocks || module.max_registers)
    return assembly;
  // With no bound, ptxas may spill to fit one more program on a multiprocessor.
  const auto resources_of = [](const Assembly& each) {
    return each.resources().value_or(Resources());
  };
  Resources used = resources_of(assembly);
  for (int fewer = INT_MAX; used.spill_store_bytes > 0;) {
    fewer = std::min(fewer - 1, programs_with_more_than(used.registers, module.threads));
    if (fewer == 0)
      break;
    module.min_blocks = fewer;
    Assembly roomier = compile(*nvrtc, module, arch);
    used = resources_of(roomier);
    if (used.spill_store_bytes < resources_of(assembly).spill_store_bytes)
      assembly = std::move(roomier);
  }
  return assembly;
}

std::string nvrtc_version() {
  const Nvrtc* nvrtc = Nvrtc::find();
  return nvrtc ? nvrtc->version() : "";
}

Key nvrtc_build_id() {
  static const Key id = Nvrtc::find() ? Nvrtc::find()->build_id() : Key();
  return id;
}

} // namespace serra::jit
