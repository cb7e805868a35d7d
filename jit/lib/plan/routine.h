// A pass of the library by name: its own plan, and those that loaded exports have for it.
#pragma once

#include "jit/lib/plan/builder.h"
#include "jit/lib/plan/executable.h"

namespace serra::plan {

/// False if the plan is an older one, which would silently drop some of these arguments.
bool takes(const Plan& plan, Values arguments);

class SERRA_API Routine {
public:
  /// It is never destroyed, so that the destructors of globals may still call operators. Exports
  /// find it by name, so its parameters may only grow at their end.
  static const Routine& define(std::string name, std::function<Plan()> build,
                               std::vector<Kernel> kernels = {});
  /// Null if there is none.
  static const Routine* find(const std::string& name);

  /// This release's plan, which is built on first use.
  const std::shared_ptr<const Executable>& own() const;
  /// Lets later calls use an export's plan.
  void offer(std::shared_ptr<const Executable> exported) const;

  /// Where there is a compiler it takes its own plan, unless strict mode would then refuse the
  /// call. Otherwise it takes that of the first export with all the kernels that the call needs.
  bool run(const Call& call) const;

  /// Gives a new tensor for the first result.
  Tensor operator()(std::string_view name, const Stream& stream, Values arguments) const;
  void into(std::string_view name, const Stream& stream, Values results, Values arguments) const {
    run({name, stream, arguments, results});
  }

private:
  struct Exported {
    std::shared_ptr<const Executable> executable;
    std::atomic<Exported*> next = nullptr;
  };

  Routine(std::string name, std::function<Plan()> build, std::vector<Kernel> kernels)
      : name_(std::move(name)), build_(std::move(build)), kernels_(std::move(kernels)) {}
  const Executable& choose(const Call& call, const Exported& first) const;

  std::string name_;
  std::function<Plan()> build_;
  /// Those that are not the library's.
  std::vector<Kernel> kernels_;
  mutable std::once_flag built_;
  mutable std::shared_ptr<const Executable> own_;
  /// A list that only grows, so that a call takes no lock.
  mutable std::atomic<Exported*> exported_ = nullptr;
};

} // namespace serra::plan
