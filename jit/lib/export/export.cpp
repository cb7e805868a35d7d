// Puts a file's contents to work in the process.

#include "jit/lib/autotune/exported_choices.h"
#include "jit/lib/export/contents.h"
#include "jit/lib/kernel_state.h"
#include "jit/lib/library_kernel.h"

namespace serra {

using jit::ExportContents;
using jit::ExportedKernel;
using jit::KernelState;

bool jit::same_parameters(std::span<const Parameter> a, std::span<const Parameter> b) {
  return std::ranges::equal(a, b, [](const Parameter& x, const Parameter& y) {
    return x.kind == y.kind && x.dtype == y.dtype;
  });
}

Kernel ExportedKernel::instantiate() const {
  Kernel kernel = KernelState::make(signature);
  KernelState::of(kernel).offer(variants);
  return kernel;
}

Export Export::load(const std::filesystem::path& path) {
  Export file;
  file.contents_ = std::make_shared<ExportContents>(ExportContents::read(path));
  std::vector<std::pair<KernelState*, const ExportedKernel*>> offers;
  for (const ExportedKernel& kernel : file.contents_->kernels) {
    const auto& [name, parameters, where] = kernel.signature;
    if (kernel.owner == ExportedKernel::Owner::program)
      file.kernels_.try_emplace(name, kernel.instantiate());
    if (kernel.owner != ExportedKernel::Owner::library)
      continue;
    KernelState& own = KernelState::of(jit::library_kernel(name, parameters));
    if (!jit::same_parameters(own.signature.parameters, parameters))
      fail("cannot read {}: its kernel '{}' has other parameters than this process's",
           path.string(), name);
    offers.emplace_back(&own, &kernel);
  }
  for (const auto& [own, kernel] : offers)
    own->offer(kernel->variants);
  for (const auto& [target, subject, choice] : file.contents_->choices)
    jit::add_exported_choice(*target, subject, choice);
  return file;
}

std::vector<std::string> Export::targets() const {
  std::vector<std::string> names;
  for (const jit::ExportTarget* target : contents_->targets)
    names.emplace_back(target->name);
  return names;
}

std::vector<Export::Entry> Export::entries() const {
  std::vector<Entry> entries;
  for (const ExportedKernel& kernel : contents_->kernels)
    if (kernel.owner != ExportedKernel::Owner::model)
      entries.push_back({kernel.owner == ExportedKernel::Owner::library
                             ? Entry::Kind::operator_kernel
                             : Entry::Kind::kernel,
                         kernel.signature.name, static_cast<int>(kernel.variants.size())});
  for (const jit::ExportedModel& model : contents_->models) {
    if (entries.empty() || entries.back().kind != Entry::Kind::model ||
        entries.back().name != model.name)
      entries.push_back({Entry::Kind::model, model.name});
    ++entries.back().variants;
  }
  return entries;
}

const Kernel& Export::kernel(const std::string& name) const {
  if (const auto found = kernels_.find(name); found != kernels_.end())
    return found->second;
  std::vector<std::string_view> names;
  names.reserve(kernels_.size());
  for (const auto& [known, kernel] : kernels_)
    names.push_back(known);
  fail("{} has no kernel '{}'; its kernels are [{}]", contents_->path.string(), name,
       fmt::join(names, ", "));
}

} // namespace serra
