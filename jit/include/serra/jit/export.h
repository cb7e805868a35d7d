// Compiles ahead of time into a file, which programs with no compiler load and launch.
//
//     Exporter exporter({"x86-64-v3", "sm_80", "sm_90a"});
//     exporter.add([&](const Stream& stream) { jagged_attention(stream, q, k, v); });
//     exporter.save("attention.serra");
//
//     Export::load("attention.serra");      // In a program that links only serra::runtime.
//     jagged_attention(stream, q, k, v);    // At any lengths.
#pragma once

#include "serra/jit/kernel.h"

#include <filesystem>
#include <map>

namespace serra {

namespace jit {
class Collection;
struct ExportContents;
} // namespace jit

/// For one thread at a time. Copies share their contents. It needs none of its targets' devices.
class SERRA_API Exporter {
public:
  /// The targets are "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "cpu" for the best of those
  /// that this host runs, "sm_80", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_100", "sm_103",
  /// "sm_110", "sm_120" and "sm_121". Each GPU target but "sm_90a" also serves all later GPUs.
  explicit Exporter(const std::vector<std::string>& targets);

  /// Calls `work` once for each target, as `precompile` does: nothing runs, and tensors may be
  /// placeholders or on any device. Each launch on the given stream, whether of a Kernel or by an
  /// operator, adds the variant that the JIT would compile for it.
  void add(const std::function<void(const Stream&)>& work);

  /// A failure leaves the file as it was.
  void save(const std::filesystem::path& path) const;

private:
  friend class jit::Collection;
  std::shared_ptr<jit::Collection> collection_;
};

/// A loaded file. It never changes, so any number of threads may use it.
class SERRA_API Export {
public:
  struct Entry {
    enum class Kind : std::uint8_t { kernel, operator_kernel, model };

    Kind kind;
    std::string name;
    /// Over all targets.
    int variants = 0;
  };

  /// From now on the process's operators use the file's variants, whether or not the result is
  /// kept. A file that is damaged, foreign or of a later format is an ArgumentError.
  ///
  /// An export is executable code, and its checksums guard against damage, not forgery.
  static Export load(const std::filesystem::path& path);

  std::vector<std::string> targets() const;
  std::vector<Entry> entries() const;

  /// One of the exporting program's own kernels. A launch that no variant can serve throws a
  /// CompileError that names the argument. A copy may outlive the Export.
  const Kernel& kernel(const std::string& name) const;

private:
  friend struct jit::ExportContents;
  Export() = default;

  std::shared_ptr<const jit::ExportContents> contents_;
  std::map<std::string, Kernel> kernels_;
};

} // namespace serra
