// Turns the PTX of one kernel into what a GPU loads.
#pragma once

#include "jit/lib/cache/hash.h"
#include "serra/runtime/device.h"

#include <optional>
#include <string>
#include <string_view>

namespace serra::jit {

/// What each thread of a kernel takes, as ptxas reports it.
struct Resources {
  int registers = 0;
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
};

/// Three strings, so that a cache entry can hold it as it is.
struct SERRA_TEST_API Assembly {
  /// Empty if there is no NVRTC for the architecture. The driver then compiles the PTX.
  std::string cubin;
  /// The PTX that the cubin was made from; with no cubin, the PTX that was given.
  std::string ptx;
  std::string log;

  /// Nothing if there is no cubin.
  std::optional<Resources> resources() const;
  /// What cuda::Function loads on `device`. The simulator runs PTX.
  const std::string& image(Device device) const {
    return cubin.empty() || device.kind() == DeviceKind::sim ? ptx : cubin;
  }
};

/// Assembles LLVM's PTX for `arch`, such as "sm_80" or "sm_90a". The module has one kernel, whose
/// name `entry` is an identifier with a prefix that keeps it from CUDA's own names, and whose
/// parameters are scalars. All its functions are inlined. Anything else, or PTX that ptxas rejects,
/// is an InternalError. A kernel that sets no bound on its registers is given more of them until it
/// does not spill, or has all that it can. Thread-safe.
SERRA_TEST_API Assembly assemble(std::string_view ptx, std::string_view entry,
                                 std::string_view arch);

/// Such as "13.0"; empty if there is no NVRTC.
SERRA_TEST_API std::string nvrtc_version();
/// For cache keys: differs between any two builds of NVRTC, and from having none.
SERRA_TEST_API Key nvrtc_build_id();

} // namespace serra::jit
