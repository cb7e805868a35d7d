// A variant depends on its `Const` arguments, and on what it may assume of its tensors. The ranges
// are split until each Const has one value, and a tensor is assumed to be only what it always is.

#include "graph/lib/run/prepare.h"

#include "jit/lib/export/selection.h"
#include "jit/lib/plan/binder.h"
#include "jit/lib/recorded_launch.h"

#include <atomic>
#include <future>
#include <set>

namespace serra::graph {
namespace {

constexpr std::size_t max_variants_per_dimension = 32, max_boxes = 4096;

/// A placeholder with the unit strides and alignments that the tensor has at all sizes.
Tensor stand_in(const SymbolicTensor& tensor) {
  constexpr i64 aligned = jit::TensorClass::alignment, odd = 3;
  const auto& [shape, strides, offset] = tensor.layout;
  const auto example = [&](const Size& size) {
    return size.is_static()                                     ? size.constant()
           : is_multiple(size * size_of(tensor.dtype), aligned) ? aligned
                                                                : odd;
  };
  // A launch gives up on the strides of packed rows that are misaligned, as these may prove to be.
  const bool may_be_packed = shape.size() > 2 &&
                             (!is_static(strides) || !shape.back().is_static()) &&
                             example(shape.back()) * size_of(tensor.dtype) % aligned != 0;
  Dims sizes, steps;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.push_back(axis + 1 == shape.size() ? example(shape[axis]) : 1);
    steps.push_back(may_be_packed && strides[axis] != 1 ? odd : example(strides[axis]));
  }
  return Tensor::placeholder({}, tensor.dtype, {1})
      .as_strided({1}, {1}, example(offset))
      .as_strided(sizes, steps);
}

/// A SymbolicRun, as a plan::Binder needs it.
struct StandIns {
  bool may_hold(plan::NodeId id) const { return run.may_hold(id); }
  i64 integer(plan::NodeId id) const { return SymbolicRun::exactly(run.value(id)).value_or(0); }
  static const Tensor* whole(const plan::View&) { return nullptr; }
  Tensor make(const plan::View& view) const { return stand_in(run.tensor(view)); }
  static const plan::Value& passed(plan::Slot) {
    static constexpr plan::Value none;
    return none;
  }
  static cuda::ErrorTarget error_word(i64) { return plan::unused_error_word(); }

  SymbolicRun& run;
};

/// The launches of a call, each with other `Const`s or assumptions than those before it.
class Survey {
public:
  Survey(Device device, const PlanCall& call, Coverage coverage)
      : device_(device), call_(call), executable_(*call.executable), coverage_(coverage) {}

  /// Gives a dimension to split the ranges at, if they need more than one variant of some launch.
  std::optional<std::string> visit(const Ranges& box) {
    SymbolicRun run = symbolic_run(call_, device_, box);
    std::vector<std::string> undecided;
    for (std::size_t at = 0; const plan::Step& step : executable_.plan->steps) {
      run.check(step, executable_.name);
      const plan::Executable::Site& site = executable_.sites[at++];
      if (!run.may_take(step))
        continue;
      StandIns domain{run};
      if (const auto* host = std::get_if<plan::Host>(&step.action))
        plan::Binder(domain, *executable_.plan, site, host->arguments);
      if (const auto* launch = std::get_if<plan::Launch>(&step.action); launch && undecided.empty())
        undecided = add(run, *launch, site, at - 1);
    }
    Size bytes;
    for (const auto& [slot, most] : run.scratch_bytes)
      bytes += (most + plan::Workspace::alignment - 1) & -plan::Workspace::alignment;
    scratch_bytes = std::max(scratch_bytes, bytes.constant());
    if (undecided.empty())
      return std::nullopt;
    return std::ranges::max(undecided, {}, [&](const std::string& name) {
      return box.of(Size::named(name)).high - box.of(Size::named(name)).low;
    });
  }

  std::vector<jit::RecordedLaunch> launches;
  i64 scratch_bytes = 0;
  /// The most sets of `Const`s that one launch has had.
  std::size_t most_variants = 0;

private:
  /// Gives the dimensions that leave it undecided, or else adds it.
  std::vector<std::string> add(SymbolicRun& run, const plan::Launch& launch,
                               const plan::Executable::Site& site, std::size_t step) {
    const bool checks = launch.checks && !device_.is_cpu();
    const std::optional<Kernel>& kernel = site.kernels.at(checks);
    if (!kernel && coverage_ == Coverage::stored)
      return {};
    if (!kernel)
      jit::throw_not_exported(launch.kernel);
    const jit::Signature& signature = jit::KernelState::of(*kernel).signature;

    std::vector<plan::NodeId> constants{launch.warps, launch.stages, launch.allow_tf32};
    if (launch.tuning)
      constants.insert(constants.end(), launch.tuning->tiles.begin(), launch.tuning->tiles.end());
    const TileConfig first = run.default_of(launch);
    const TileConfig config = call_.prepared.choices ? call_.prepared.choice(step, first) : first;
    run.configure(config, executable_.memo->tuned);
    for (std::size_t at = 0; const plan::Operand& operand : launch.arguments) {
      if (at < signature.parameters.size() &&
          signature.parameters[at].kind == Parameter::Kind::constant)
        constants.insert(constants.end(), operand.nodes.begin(), operand.nodes.end());
      at += operand.kind == plan::Operand::Kind::error_word ? 2 : 1;
    }
    std::vector<i64> values;
    for (const Size& value : run.sizes(constants)) {
      if (!value.is_static())
        return run.dimensions_of(value);
      values.push_back(value.constant());
    }
    constants_[step].insert(std::move(values));
    most_variants = std::max(most_variants, constants_[step].size());

    StandIns domain{run};
    plan::Binder binder(domain, *executable_.plan, site, launch.arguments);
    if (checks)
      binder.add_checks(1);
    const LaunchOptions options = config.options(run.may_hold(launch.allow_tf32));
    std::vector arguments(binder.arguments().begin(), binder.arguments().end());
    // A stride that varies stands in as one of which no more is known.
    for (std::size_t at = 0; at < std::min(signature.parameters.size(), launch.arguments.size());
         ++at)
      if (signature.parameters[at].kind == Parameter::Kind::stride)
        if (const Size stride = run.sizes(launch.arguments[at].nodes).at(0); !stride.is_static())
          arguments[at] = is_multiple(stride, jit::TensorClass::alignment) ? 0 : -1;
    const jit::Binding binding(signature, options, arguments, std::nullopt);
    if (keys_.emplace(&signature, std::vector(binding.key.begin(), binding.key.end())).second)
      launches.push_back({*kernel, 1, options, jit::RecordedLaunch::own(arguments)});
    return {};
  }

  Device device_;
  const PlanCall& call_;
  const plan::Executable& executable_;
  Coverage coverage_;
  std::map<std::size_t, std::set<std::vector<i64>>> constants_;
  std::set<std::pair<const jit::Signature*, std::vector<std::uint64_t>>> keys_;
};

/// Gives a dimension that would need too many variants, if there is one.
std::optional<std::string> survey_all(Survey& survey, const Ranges& whole) {
  std::vector<Ranges> boxes{whole};
  std::set<std::string> split;
  for (std::size_t visited = 0; !boxes.empty(); ++visited) {
    Ranges box = std::move(boxes.back());
    boxes.pop_back();
    if (const std::optional<std::string> name = survey.visit(box)) {
      split.insert(*name);
      const int position = box.find(*name).value();
      const auto [low, high] = box[position];
      // Tile sizes change after powers of two.
      const auto power = static_cast<i64>(std::bit_floor(static_cast<std::uint64_t>(high - 1)));
      const i64 middle = power >= low ? power : low + (high - low) / 2;
      for (const Interval half : {Interval{middle + 1, high}, {low, middle}}) {
        box[position] = half;
        boxes.push_back(box);
      }
    }
    if (!split.empty() &&
        (visited > max_boxes ||
         survey.most_variants > std::pow(max_variants_per_dimension, split.size())))
      return *split.begin();
  }
  return std::nullopt;
}

} // namespace

SymbolicRun symbolic_run(const PlanCall& call, Device device, const Ranges& ranges) {
  std::vector<SymbolicValue> values;
  for (const PlanCall::Argument& argument : call.arguments)
    if (const auto* array = std::get_if<Array>(&argument))
      values.emplace_back(SymbolicTensor{array->dtype, array->layout});
    else if (const auto* at = std::get_if<Launch::Address>(&argument))
      values.emplace_back(
          SymbolicTensor{at->dtype, {{1}, {1}, at->byte_offset / size_of(at->dtype)}});
    else
      values.push_back(argument.index() == 0 ? SymbolicValue() : std::get<Size>(argument));
  const plan::Plan& plan = *call.executable->plan;
  values.resize(plan.parameters.size());
  for (const Array& array : call.outputs)
    values.emplace_back(SymbolicTensor{array.dtype, array.layout});
  return {plan, std::move(values), static_cast<int>(call.outputs.size()), ranges, device};
}

bool takes_strides(const Plan& plan, const PlanCall& call) {
  SymbolicRun run = symbolic_run(call, plan.device, Ranges(plan.dimensions));
  return std::ranges::none_of(call.executable->plan->steps, [&](const plan::Step& step) {
    const auto* require = std::get_if<plan::Require>(&step.action);
    return require && require->of_strides && run.may_take(step) &&
           run.value(require->condition) != 1;
  });
}

i64 prepare(const Plan& plan, Choice& choice, Coverage coverage) {
  Ranges whole(plan.dimensions);
  for (const auto& [name, size, range] : choice.condition.terms)
    if (const std::optional<int> position = whole.find(name); position && size == Size::named(name))
      whole[*position] = range;
  // The largest sizes go first, since what holds only for them may allow a faster variant.
  Ranges largest = whole;
  for (int position = 0; position < std::ssize(plan.dimensions); ++position)
    largest[position].low = largest[position].high;
  Survey survey(plan.device, choice.call, coverage);
  survey.visit(largest);
  const std::size_t at_largest = survey.launches.size();
  if (const std::optional<std::string> name = survey_all(survey, whole)) {
    if (coverage == Coverage::whole)
      fail(
          "{} compiles anew for too many values of the dimension {} to export them all; narrow its "
          "range, or make it static",
          choice.call.executable->name, *name);
    survey.launches.erase(survey.launches.begin() + static_cast<std::ptrdiff_t>(at_largest),
                          survey.launches.end());
  }

  for (const jit::RecordedLaunch& launch : survey.launches) {
    const std::vector<LaunchArgument> arguments = launch.borrow();
    if (coverage == Coverage::stored &&
        !jit::has_variant(launch.kernel, plan.device, launch.options, arguments))
      continue;
    if (jit::launch_state().recorder)
      launch.kernel.precompile_with(plan.device, launch.options, arguments);
    else
      choice.call.prepared.variants.emplace_back(launch.kernel, plan.device, launch.options,
                                                 arguments);
  }
  return survey.scratch_bytes;
}

std::vector<i64> prepare(Plan& plan, Coverage coverage, int threads) {
  std::vector<i64> bytes(plan.steps.size());
  const auto take = [&](std::size_t at) {
    try {
      for (Choice& choice : plan.steps[at].choices)
        bytes[at] = std::max(bytes[at], prepare(plan, choice, coverage));
    } catch (const ArgumentError& error) {
      fail("{}: {}", plan.steps[at].label, error.what());
    }
  };
  // Steps that share a kernel usually share its variant too, so the first of each goes first.
  std::set<const std::string*> seen;
  std::vector<std::size_t> firsts, others;
  for (std::size_t at = 0; at < plan.steps.size(); ++at) {
    const std::size_t known = seen.size();
    for (const Choice& choice : plan.steps[at].choices)
      for (const plan::Executable::Site& site : choice.call.executable->sites)
        if (site.kernels[0])
          seen.insert(&site.kernels[0]->name());
    (seen.size() > known ? firsts : others).push_back(at);
  }

  std::atomic<std::size_t> next = 0;
  auto work = [&] {
    for (std::size_t i = next++; i < firsts.size(); i = next++)
      take(firsts[i]);
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<i64>(threads, std::ssize(firsts)))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers)
    helper.get();
  std::ranges::for_each(others, take);
  return bytes;
}

} // namespace serra::graph
