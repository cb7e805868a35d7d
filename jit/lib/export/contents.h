// What an export holds, in memory: as an Exporter collects it, and as a file is read.
#pragma once

#include "jit/lib/autotune/exported_choices.h"
#include "jit/lib/export/archive.h"
#include "jit/lib/export/exported_variant.h"
#include "jit/lib/plan/executable.h"
#include "serra/jit/export.h"

namespace serra::jit {

struct ExportedKernel {
  /// Whose it is. A program finds its own by name, and plans find theirs by position.
  enum class Owner : std::uint8_t { program, library, model };

  Owner owner;
  Signature signature;
  std::vector<SharedVariant> variants;
};

struct ExportedPlan {
  /// That of a routine or of an attention rule's pass. A model's own plans have none.
  std::string name;
  std::shared_ptr<const plan::Plan> plan;
  /// For each launch, the positions of its two kernels, or -1.
  std::vector<std::array<int, 2>> kernels;
};

struct ExportedModel {
  const ExportTarget* target;
  std::string name;
  /// Only the graph library reads it. It refers to plans and blobs by their positions.
  Json plan;
};

struct ExportContents {
  /// These two throw ArgumentError, which names the file.
  static ExportContents read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;

  static const ExportContents& of(const Export& file) { return *file.contents_; }

  /// The last one of this name, or null.
  std::shared_ptr<const plan::Executable> executable(std::string_view name) const;

  std::filesystem::path path;
  /// The `source_digest` of the Serra that made it.
  std::string maker;
  std::vector<const ExportTarget*> targets;
  std::vector<ExportedKernel> kernels;
  std::vector<ExportedPlan> plans;
  std::vector<ExportedChoice> choices;
  std::vector<ExportedModel> models;
  /// With no manifest. Its blobs are the models' constants, and once read the kernels' code too.
  Archive archive;

  // Once it has been read, these are beside the kernels and the plans. They have no bodies.
  std::vector<Kernel> instances;
  std::vector<std::shared_ptr<const plan::Executable>> executables;
};

/// Tells apart builds of Serra whose kernels may differ, wherever they were built.
extern const std::string_view source_digest;

/// A file of format 1 has no plans. This gives it those that launched its kernels.
void add_format1_plans(ExportContents& contents);

// The names in a manifest, in the order of their enumerations.
inline constexpr std::array<std::string_view, 3> owner_names{"program", "library", "model"};
inline constexpr std::array<std::string_view, 8> kind_names{
    "constant", "scalar", "dense", "jagged", "pointer", "dense_list", "offsets", "stride"};

} // namespace serra::jit
