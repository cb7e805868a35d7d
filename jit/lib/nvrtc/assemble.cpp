#include "jit/lib/nvrtc/assemble.h"

#include "jit/lib/nvrtc/library.h"
#include "jit/lib/nvrtc/wrapper.h"

#include <charconv>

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

  const PtxModule module = PtxModule::parse(ptx);
  if (module.entry != entry)
    fail<InternalError>("the PTX of kernel {} defines {} instead", entry, module.entry);
  const Wrapper wrapper(module);
  Nvrtc::Output output = nvrtc->compile(wrapper.source, arch);
  if (!output.succeeded)
    fail<InternalError>("NVRTC {} rejected kernel {} for {}:\n{}", nvrtc->version(), entry, arch,
                        output.log);
  return {std::move(output.cubin), wrapper.restore_file_names(output.ptx), std::move(output.log)};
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
