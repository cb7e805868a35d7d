#include "jit/lib/library_kernel.h"

#include "jit/lib/export/selection.h"
#include "jit/lib/kernel_state.h"

#include <map>

namespace serra::jit {
namespace {

using Kernels = std::map<std::string, Kernel>;

/// Calls `use` under a lock. The table is never destroyed, as kernels may run during exit.
template <class Use>
decltype(auto) with_kernels(Use use) {
  static constinit std::mutex mutex;
  static Kernels& kernels = *new Kernels;
  const std::scoped_lock lock(mutex);
  return use(kernels);
}

const Kernel* lookup(const std::string& name) {
  return with_kernels([&](const Kernels& kernels) {
    const auto found = kernels.find(name);
    return found == kernels.end() ? nullptr : &found->second;
  });
}

const Kernel& add(const Kernel& kernel) {
  return with_kernels([&](Kernels& kernels) -> const Kernel& {
    return kernels.try_emplace(kernel.name(), kernel).first->second;
  });
}

} // namespace

const Kernel& library_kernel(const std::string& name, std::vector<Parameter> parameters) {
  return add(KernelState::make({name, std::move(parameters)}));
}

bool is_library_kernel(const Kernel& kernel) {
  const Kernel* known = lookup(kernel.name());
  return known && &KernelState::of(*known) == &KernelState::of(kernel);
}

const Kernel& LibraryKernel::find() const {
  const Kernel* kernel = lookup(name_);
  if (!kernel)
    throw_not_exported(name_);
  found_.store(kernel, std::memory_order_release);
  return *kernel;
}

Definition::Definition(const Kernel& kernel) {
  add(kernel);
}

} // namespace serra::jit
