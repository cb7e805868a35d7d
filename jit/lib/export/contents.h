// What an export holds, in memory: as an Exporter collects it, and as a file is read.
#pragma once

#include "jit/lib/binding.h"
#include "jit/lib/export/archive.h"
#include "jit/lib/export/exported_variant.h"
#include "serra/jit/export.h"

namespace serra::jit {

struct ExportedKernel {
  /// Who asks for it: a program by name, an operator by name, or a model's plan by position.
  enum class Owner : std::uint8_t { program, library, model };

  /// A kernel with no body, and these variants.
  Kernel instantiate() const;

  Owner owner;
  Signature signature;
  std::vector<SharedVariant> variants;
};

/// What an autotuner chose over its default.
struct ExportedChoice {
  const ExportTarget* target;
  /// The tuner's name and key, and the configuration, as they are printed.
  std::string subject, choice;

  bool operator==(const ExportedChoice&) const = default;
};

struct ExportedModel {
  const ExportTarget* target;
  std::string name;
  /// Only the graph library reads it. It refers to kernels and blobs by their positions.
  Json plan;
};

struct ExportContents {
  /// These two throw ArgumentError, which names the file.
  static ExportContents read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;

  static const ExportContents& of(const Export& file) { return *file.contents_; }

  std::filesystem::path path;
  std::vector<const ExportTarget*> targets;
  std::vector<ExportedKernel> kernels;
  std::vector<ExportedChoice> choices;
  std::vector<ExportedModel> models;
  /// With no manifest. Its blobs are the models' constants, and once read the kernels' code too.
  Archive archive;
};

// The names in a manifest, in the order of their enumerations.
inline constexpr std::array<std::string_view, 3> owner_names{"program", "library", "model"};
inline constexpr std::array<std::string_view, 6> kind_names{"constant", "scalar",  "dense",
                                                            "jagged",   "pointer", "dense_list"};

bool same_parameters(std::span<const Parameter> a, std::span<const Parameter> b);

} // namespace serra::jit
