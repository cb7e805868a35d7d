// From an export's contents to a manifest. export/reader.cpp is its mirror.

#include "jit/lib/export/contents.h"
#include "jit/lib/plan/stored.h"
#include "runtime/lib/file.h"

namespace serra::jit {
namespace {

Json json_of(const Parameter& parameter) {
  Json entry = Json::array({kind_names.at(static_cast<std::size_t>(parameter.kind))});
  if (parameter.dtype)
    entry.push_back(to_string(*parameter.dtype));
  return entry;
}

/// The archive then refers to the variant's code.
Json json_of(const ExportedVariant& variant, Archive& archive) {
  const auto blob = [&](const std::string& bytes) {
    archive.blobs.push_back(Tensor::wrap(Device::cpu(), const_cast<char*>(bytes.data()), DType::i8,
                                         {std::ssize(bytes)}));
    return archive.blobs.size() - 1;
  };
  const Code& code = variant.code;
  Json entry{{"target", variant.target->name},
             {"key", variant.key},
             {"memory_bytes", code.memory_bytes},
             {"accesses", Json::array()}};
  for (const auto& [reads, writes, narrow_offsets, updated_by, may_hold_addresses] :
       code.accesses) {
    entry["accesses"].push_back(fmt::format("{}{}", reads ? "r" : "", writes ? "w" : ""));
    entry["hazards"].push_back({{"narrow_offsets", narrow_offsets}, {"updated_by", updated_by}});
  }
  const auto for_gpu = [&](const Code& built) {
    return Json{{"entry", built.entry},
                {"threads", built.threads},
                {"memory_bytes", built.memory_bytes},
                {"scratch_bytes", built.scratch_bytes},
                {"cubin", blob(built.assembly->cubin)},
                {"ptx", blob(built.assembly->ptx)}};
  };
  if (variant.unspecialized)
    entry["unspecialized"] = for_gpu(*variant.unspecialized);
  if (variant.target->is_gpu())
    entry.update(for_gpu(code));
  else
    entry.update({{"entry", variant.image.entry},
                  {"imports", variant.image.imports},
                  {"image", blob(variant.image.bytes)}});
  return entry;
}

Json json_of(const ExportedKernel& kernel, Archive& archive) {
  Json entry{{"owner", owner_names.at(static_cast<std::size_t>(kernel.owner))},
             {"name", kernel.signature.name},
             {"parameters", Json::array()},
             {"variants", Json::array()}};
  for (const Parameter& parameter : kernel.signature.parameters)
    entry["parameters"].push_back(json_of(parameter));
  for (const SharedVariant& variant : kernel.variants)
    entry["variants"].push_back(json_of(*variant, archive));
  return entry;
}

} // namespace

void ExportContents::write(const std::filesystem::path& to) const {
  Archive file{Json::object(), archive.blobs};
  Json& manifest = file.manifest;
  for (const char* list : {"targets", "kernels", "plans", "choices", "models"})
    manifest[list] = Json::array();
  manifest["maker"] = source_digest;
  for (const ExportTarget* target : targets)
    manifest["targets"].push_back(target->name);
  for (const ExportedKernel& kernel : kernels)
    manifest["kernels"].push_back(json_of(kernel, file));
  for (const auto& [name, plan, positions] : plans)
    manifest["plans"].push_back(
        {{"name", name}, {"plan", plan::write_plan(*plan)}, {"kernels", positions}});
  for (const auto& [target, subject, choice] : choices)
    manifest["choices"].push_back(
        {{"target", target->name}, {"subject", subject}, {"choice", choice}});
  for (const auto& [target, name, plan] : models)
    manifest["models"].push_back({{"target", target->name}, {"name", name}, {"plan", plan}});
  naming_file("write", to, [&] { std::move(file).write(to); });
}

} // namespace serra::jit
