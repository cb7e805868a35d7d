#include "jit/lib/plan/routine.h"

#include "jit/lib/recorded_launch.h"
#include "jit/lib/settings.h"

#include <algorithm>

namespace serra::plan {
namespace {

constinit std::mutex routines_mutex;

std::map<std::string, const Routine*>& routines() {
  static auto& all = *new std::map<std::string, const Routine*>;
  return all;
}

bool any_kernel(const Executable& executable, const std::function<bool(const Kernel&)>& test) {
  return std::ranges::any_of(executable.sites, [&](const Executable::Site& site) {
    return site.kernels[0] && test(*site.kernels[0]);
  });
}

/// Whether `later` could serve no call that `earlier` does not, as when a file is loaded again.
bool covers(const Executable& earlier, const Executable& later) {
  return std::ranges::equal(earlier.sites, later.sites, [](const auto& a, const auto& b) {
    return std::ranges::equal(a.kernels, b.kernels, [](const auto& has, const auto& needs) {
      return !needs || (has && has->name() == needs->name() &&
                        jit::KernelState::of(*has).has_all_of(jit::KernelState::of(*needs)));
    });
  });
}

} // namespace

bool takes(const Plan& plan, Values arguments) {
  return std::all_of(arguments.begin() + std::min(arguments.size(), plan.parameters.size()),
                     arguments.end(), [](const Value& each) {
                       return !each.given || (!each.tensor && each.number == 0 &&
                                              each.tensors.empty() && each.numbers.empty());
                     });
}

const Routine& Routine::define(std::string name, std::function<Plan()> build,
                               std::vector<Kernel> kernels) {
  const auto* routine = new Routine(name, std::move(build), std::move(kernels));
  const std::scoped_lock lock(routines_mutex);
  if (!routines().emplace(std::move(name), routine).second)
    fail<InternalError>("two plans are called {}", routine->name_);
  return *routine;
}

const Routine* Routine::find(const std::string& name) {
  const std::scoped_lock lock(routines_mutex);
  const auto found = routines().find(name);
  return found == routines().end() ? nullptr : found->second;
}

const std::shared_ptr<const Executable>& Routine::own() const {
  std::call_once(built_, [&] { own_ = std::make_shared<Executable>(name_, build_(), kernels_); });
  return own_;
}

void Routine::offer(std::shared_ptr<const Executable> exported) const {
  static constinit std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::atomic<Exported*>* end = &exported_;
  for (; *end; end = &end->load()->next)
    if (covers(*end->load()->executable, *exported))
      return;
  *end = new Exported{std::move(exported)};
}

const Executable& Routine::choose(const Call& call, const Exported& first) const {
  const Executable& own = *this->own();
  const bool compiles =
      any_kernel(own, [](const Kernel& kernel) { return jit::KernelState::of(kernel).body(); });
  if (compiles &&
      (jit::launch_state().recorder || !jit::is_strict() || own.missing_variants(call) == 0))
    return own;
  // Without all its kernels, the nearest plan runs, and says which of them it lacks.
  const Executable* nearest = &own;
  int fewest = compiles ? 1 : INT32_MAX;
  for (const Exported* each = &first; each && fewest > 0; each = each->next) {
    const Executable& candidate = *each->executable;
    if (!takes(*candidate.plan, call.arguments))
      continue;
    if (!compiles && !first.next)
      return candidate;
    if (const int missing = candidate.missing_variants(call); missing < fewest)
      std::tie(nearest, fewest) = std::pair(&candidate, missing);
  }
  return *nearest;
}

bool Routine::run(const Call& call) const {
  const Exported* first = exported_.load(std::memory_order_acquire);
  return (first && call.mode == Call::Mode::run ? choose(call, *first) : *own()).run(call);
}

Tensor Routine::operator()(std::string_view name, const Stream& stream, Values arguments) const {
  Tensor result;
  run({name, stream, arguments, {}, {&result, 1}});
  return result;
}

} // namespace serra::plan
