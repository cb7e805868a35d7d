// Takes a plan's steps for one call. A warm run into the caller's tensors allocates nothing.

#include "jit/lib/export/recorder.h"
#include "jit/lib/export/selection.h"
#include "jit/lib/library_kernel.h"
#include "jit/lib/plan/binder.h"
#include "jit/lib/specialization.h"
#include "runtime/lib/layout.h"
#include "runtime/lib/offsets.h"
#include "runtime/lib/per_device.h"
#include "support/gpus.h"

#include <fmt/args.h>

#include <algorithm>
#include <utility>

namespace serra::plan {
namespace {

using Mode = Call::Mode;
using Site = Executable::Site;
using cuda::ErrorWord;

/// What becomes of launches.
enum class Launches : std::uint8_t { skipped, checked, queued, precompiled, looked_up };

const Tensor& absent() {
  static const auto& tensor = *new Tensor;
  return tensor;
}

/// An error word for the CPU. A run takes it away, since the thread may start another as it waits.
Tensor& spare_word() {
  thread_local Tensor word;
  return word;
}

/// For tensors with no elements, which then need no allocation.
const Buffer& no_memory(Device device) {
  static constinit PerDevice<std::atomic<const Buffer*>> buffers;
  if (!buffers[device])
    buffers[device] = new Buffer(Buffer::wrap(device, nullptr, 0));
  return *buffers[device];
}

class Run : public Evaluator<Run, i64> {
public:
  Run(const Executable& executable, const Call& call, Launches launches)
      : Evaluator(*executable.plan, nullptr), executable_(executable), call_(call),
        launches_(launches), device_(call.stream.device()), workspace_(call.workspace) {
    inputs_.reserve(plan_.parameters.size() + max_results);
    if (call.mode == Mode::infer)
      if (const auto first = std::ranges::find_if(call.arguments, &Value::tensor);
          first != call.arguments.end())
        device_ = first->tensor->device();
    cells_ = executable.memo->acquire([&](const Node& node) {
      const auto slot = Slot(node.operands[0]);
      const bool is_new = node.op >= Op::dtype && node.op <= Op::misalignment && is_made(slot) &&
                          !passed(slot).given;
      return is_new ? std::nullopt : std::optional(leaf(node));
    });
    if (!cells_)
      std::uninitialized_fill_n(cells_ = spare_.cells, plan_.nodes.size(), Cell<i64>());
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    if (cells_ != spare_.cells)
      executable_.memo->release();
  }

  /// Gives how many variants were looked up and not found.
  int take_steps() {
    const bool is_dry = launches_ == Launches::precompiled || launches_ == Launches::looked_up;
    for (const Step& step : plan_.steps) {
      // The kinds of step after these read elements, or launch.
      const bool is_of_shapes = step.action.index() <= 2;
      if ((!is_of_shapes && call_.mode == Mode::infer) || !value(step.when))
        continue;
      const std::size_t position = &step - plan_.steps.data();
      if (is_dry || value(step.needed))
        std::visit([&](const auto& action) { take(action, position); }, step.action);
      else if (const auto* launch = std::get_if<Launch>(&step.action); launch && launch->eager)
        compile_ahead(*launch, position);
    }
    if (digest_)
      executable_.memo->compiled_ahead.store(*digest_, std::memory_order_relaxed);
    return missing_;
  }

  [[gnu::always_inline]] i64 leaf(const Node& node) {
    const auto slot = Slot(node.operands[0]);
    const int axis = node.operands[1];
    // clang-format off
    switch (node.op) {
    case Op::number: return passed(slot).number;
    case Op::given: return passed(slot).given;
    case Op::wanted: return passed(slot).given || is_made(slot);
    case Op::dtype: return static_cast<i64>(tensor(slot).dtype());
    case Op::rank: return tensor(slot).rank();
    case Op::size: return axis < tensor(slot).rank() ? tensor(slot).shape()[axis] : 1;
    case Op::stride: return tensor(slot).strides()[axis];
    case Op::misalignment: return reinterpret_cast<std::intptr_t>(tensor(slot).data()) & 15;
    case Op::answer: return answers_.empty() ? 0 : answers_[node.operands[0]];
    case Op::is_cpu: return device_.is_cpu();
    case Op::has_warpgroups: return gpu_like(device_.compute_capability()).has_warpgroups;
    case Op::threads: return cpu_threads();
    case Op::specializes: return jit::specializes(device_, jit::settings());
    default: return call_.stream.is_capturing();
    }
    // clang-format on
  }
  static i64 combine(Op op, i64 a, i64 b) { return apply(op, a, b); }
  static std::optional<i64> exactly(i64 number) { return number; }
  static i64 either(i64, i64 a, i64) { return a; }
  static std::string text(i64 number) { return std::to_string(number); }
  std::string describe(const View& view) { return to_string(tensor(view.slot)); }

private:
  friend class Binder<Run>;

  struct Named {
    const Tensor* tensor;
    const std::string* name;
  };

  template <class Error = ArgumentError, class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... parts) const {
    fail<Error>("{}: {}", call_.name, fmt::format(format, std::forward<Arguments>(parts)...));
  }

  bool has_memory() const {
    return launches_ == Launches::queued || launches_ == Launches::checked;
  }
  bool checks_elements() const {
    return launches_ == Launches::checked ||
           (call_.mode == Mode::run && launches_ == Launches::queued && device_.is_cpu());
  }

  std::size_t result_position(Slot slot) const {
    return static_cast<std::size_t>(slot) - parameters_;
  }
  bool is_made(Slot slot) const { return result_position(slot) < call_.made.size(); }

  const Value& passed(Slot slot) const {
    static constexpr Value none;
    const bool is_parameter = static_cast<std::size_t>(slot) < parameters_;
    const Values& values = is_parameter ? call_.arguments : call_.given;
    const std::size_t at = is_parameter ? static_cast<std::size_t>(slot) : result_position(slot);
    return at < values.size() ? values[at] : none;
  }

  [[gnu::always_inline]] const Tensor& tensor(Slot slot) {
    if (const auto at = static_cast<std::size_t>(slot);
        at < call_.arguments.size() && at < parameters_ && call_.arguments[at].tensor)
      return *call_.arguments[at].tensor;
    return other_tensor(slot);
  }

  [[gnu::noinline]] const Tensor& other_tensor(Slot slot) {
    if (slot >= plan_.first_scratch())
      return scratch(result_position(slot) - max_results);
    const Value& given = passed(slot);
    if (given.given && given.tensor)
      return *given.tensor;
    return is_made(slot) ? call_.made[result_position(slot)] : absent();
  }

  Tensor fresh(DType dtype, const Dims& shape) const {
    return launches_ == Launches::queued ? Tensor::empty(call_.stream, dtype, shape)
                                         : Tensor::placeholder(device_, dtype, shape);
  }

  [[gnu::noinline]] const Tensor& scratch(std::size_t position) {
    scratch_.resize(plan_.scratch.size());
    Tensor& made = scratch_[position];
    if (made.defined())
      return made;
    const DType type = dtype(plan_.scratch[position].dtype);
    const Dims shape = integers(axes(plan_.scratch[position].shape));
    const i64 bytes = element_count(shape, type) * serra::size_of(type);
    if (bytes == 0)
      return made = Tensor::view(no_memory(device_), type, shape);
    if (bytes > workspace_.bytes)
      return made = fresh(type, shape);
    made = Tensor::view(*workspace_.buffer, type, shape, workspace_.offset);
    const i64 taken = (bytes + Workspace::alignment - 1) & -Workspace::alignment;
    workspace_.offset += taken;
    workspace_.bytes -= taken;
    return made;
  }

  Tensor make(const View& view) {
    const Tensor& base = tensor(view.slot);
    const auto& [type, shape, strides, offset] = *view.layout;
    const Dims sizes = integers(shape);
    if (dtype(type) == base.dtype())
      return base.as_strided(sizes, integers(strides), value(offset));
    const auto skipped = static_cast<char*>(base.data()) - static_cast<char*>(base.buffer().data());
    const Tensor start = base.is_placeholder()
                             ? Tensor::placeholder(base.device(), dtype(type), {0})
                             : Tensor::view(base.buffer(), dtype(type), {0}, skipped);
    return start.as_strided(sizes, integers(strides), value(offset));
  }

  const Tensor* whole(const View& view) { return view.layout ? nullptr : &tensor(view.slot); }

  cuda::ErrorTarget error_word(i64 messages) {
    if (device_.is_cpu() && launches_ == Launches::queued) {
      host_word_ = spare_word().defined() ? std::exchange(spare_word(), {})
                                          : Tensor::zeros(device_, DType::i64, {ErrorWord::size});
      return {host_word_, 1};
    }
    // Precompiling for a real GPU allocates its words too, which a capture may not.
    if (device_.is_cpu() || launches_ == Launches::looked_up || jit::launch_state().recorder)
      return unused_error_word();
    return cuda::error_word(call_.stream, call_.name, messages);
  }

  /// A launch on the CPU has finished when it returns, so its error is thrown at once.
  void throw_reported(const Launch& launch) {
    if (!host_word_.defined())
      return;
    auto* word = static_cast<i64*>(host_word_.data());
    spare_word() = std::exchange(host_word_, {});
    if (std::exchange(word[ErrorWord::code], 0) == 0)
      return;
    Fault fault{word[ErrorWord::message]};
    std::copy_n(word + ErrorWord::numbers, fault.numbers.size(), fault.numbers.begin());
    refuse("{}", fault.describe(launch.messages));
  }

  void check_present(const Tensor& tensor, const std::string& name) {
    if (!tensor.defined())
      refuse("{} is undefined", name);
    if (call_.mode == Mode::infer && tensor.device() != device_)
      refuse("{} is {}, but the first argument is on {}", name, to_string(tensor),
             to_string(device_));
    if (has_memory() && tensor.is_placeholder())
      refuse("{} is a placeholder, which has no memory", name);
    if (has_memory() && tensor.device() != device_)
      refuse("{} is {}, but the stream is on {}", name, to_string(tensor), to_string(device_));
  }

  void take(const Input& input, std::size_t) {
    const Value& given = passed(input.slot);
    for (const Tensor& each :
         given.tensors.empty() ? std::span(&tensor(input.slot), 1) : given.tensors) {
      if (!given.tensors.empty() && !each.defined())
        refuse("{} {} is undefined", input.name, &each - given.tensors.data());
      check_present(each, input.name);
      inputs_.push_back({&each, &input.name});
    }
  }

  void take(const Require& step, std::size_t) {
    if (value(step.condition))
      return;
    if (step.of_strides)
      refuse<StrideError>("{}", message(step));
    refuse("{}", message(step));
  }

  void take(const Result& result, std::size_t) {
    const DType type = dtype(result.dtype);
    const Dims shape = integers(axes(result.shape));
    if (!passed(result.slot).given && is_made(result.slot)) {
      call_.made[result_position(result.slot)] = fresh(type, shape);
      return;
    }
    const Tensor& out = tensor(result.slot);
    check_present(out, result.name);
    if (out.dtype() != type || out.shape() != shape)
      refuse("{} must be {}{}, got {}", result.name, to_string(type), to_string(shape),
             to_string(out));
    if (has_memory() && overlaps_itself(out))
      refuse("{} overlaps itself: its strides are {}", result.name, to_string(out.strides()));
    for (const auto& [other, name] : inputs_)
      if (has_memory() && overlaps(out, *other))
        refuse("{} overlaps {}", result.name, *name);
    inputs_.push_back({&out, &result.name});
  }

  void take(const Check& check, std::size_t) {
    if (checks_elements())
      perform(check);
  }

  void perform(const Check& check) {
    if (!std::ranges::all_of(
            check.series,
            [&](ViewId id) {
              return value(plan_[id].present) && !tensor(plan_[id].slot).is_placeholder();
            },
            &Check::Series::view))
      return;
    std::array<const Tensor*, 3> vectors{};
    std::array<i64, 2> limits{};
    std::ranges::transform(check.series, vectors.begin(), [&](const Check::Series& each) {
      return &tensor(plan_[each.view].slot);
    });
    std::ranges::transform(check.limits, limits.begin(), [&](NodeId id) { return value(id); });
    if (const auto fault =
            find_fault(call_.stream, check, std::span(vectors).first(check.series.size()), limits))
      refuse("{}{}", *fault, check.shown ? ", got " + describe(plan_[*check.shown]) : "");
  }

  void take(const Host& host, std::size_t position) {
    if (host.kind == Host::Kind::check     ? !checks_elements()
        : host.kind == Host::Kind::measure ? !has_memory()
                                           : launches_ != Launches::queued)
      return;
    // Since this waits anyway, a wrong offset need not become a wrong allocation.
    if (host.kind == Host::Kind::measure && !checks_elements())
      for (const Step& step : std::span(plan_.steps).first(position))
        if (const auto* check = std::get_if<Check>(&step.action); check && value(step.when))
          perform(*check);
    const Binder bound(*this, plan_, executable_.sites[position], host.arguments);
    answers_.resize(plan_.steps.size());
    try {
      answers_[position] = executable_.sites[position].function({call_.stream, bound.arguments()});
    } catch (const ArgumentError& error) {
      refuse("{}", error.what());
    }
  }

  /// Of all in the call that can choose a kernel's variant, which its numbers of rows cannot.
  std::uint64_t digest() const {
    std::uint64_t all = call_.made.size() + 1;
    const auto add = [&](std::uint64_t part) {
      all = std::rotl((all ^ part) * 0x9e3779b97f4a7c15, 29);
    };
    const auto add_tensor = [&](const Tensor& each) {
      add(static_cast<i64>(each.dtype()) << 16 | each.rank() << 8 |
          (reinterpret_cast<std::intptr_t>(each.data()) & 15));
      for (int axis = 0; axis < each.rank(); ++axis) {
        add(axis > 0 ? each.shape()[axis] : 0);
        add(each.strides()[axis]);
      }
    };
    add(static_cast<i64>(device_.kind()) << 32 | device_.index());
    for (const Values& values : {call_.arguments, call_.given})
      for (const Value& each : values) {
        add(each.given);
        add(each.number);
        std::ranges::for_each(each.tensor ? std::span(each.tensor, 1) : each.tensors, add_tensor);
      }
    return all;
  }

  void compile_ahead(const Launch& launch, std::size_t position) {
    const std::optional<Kernel>& kernel = executable_.sites[position].kernels[0];
    if (launches_ != Launches::queued || call_.prepared || !value(*launch.eager) || !kernel ||
        !jit::KernelState::of(*kernel).body() || jit::is_strict())
      return;
    // Looking a variant up takes as long as launching it.
    digest_ = digest_ ? digest_ : digest();
    if (digest_ != executable_.memo->compiled_ahead.load(std::memory_order_relaxed))
      precompile([&] { take(launch, position); });
  }

  void take(const Launch& launch, std::size_t position) {
    if (launches_ == Launches::skipped || launches_ == Launches::checked)
      return;
    const Site& site = executable_.sites[position];
    const bool checks = launch.checks && !device_.is_cpu() && call_.mode != Mode::trial;
    const std::optional<Kernel>& kernel = site.kernels[checks];
    if (!kernel && launches_ != Launches::looked_up)
      jit::throw_not_exported(launch.kernel);

    const auto launcher = [&](const TileConfig& config) {
      if (launch.tuning)
        configure(config, executable_.memo->tuned);
      const Grid grid(value(launch.grid[0]), value(launch.grid[1]), value(launch.grid[2]));
      const LaunchOptions options = config.options(value(launch.allow_tf32) != 0);
      Binder bound(*this, plan_, site, launch.arguments);
      if (checks)
        bound.add_checks(grid.size.at(site.checks.axis));
      if (launches_ == Launches::looked_up)
        missing_ += !kernel || !jit::has_variant(*kernel, device_, options, bound.arguments());
      else
        jit::launch(*kernel, call_.stream, grid, options, bound.arguments(),
                    call_.prepared ? std::span(call_.prepared->variants)
                                   : std::span<const jit::PreparedVariant>());
      throw_reported(launch);
    };
    const TileConfig first = default_of(launch);
    if (!launch.tuning || launches_ == Launches::looked_up)
      return launcher(first);
    if (!call_.prepared || !call_.prepared->choices)
      return site.tuner->launch(call_.stream, key_of(*launch.tuning), first, launcher,
                                {.foreign_kernels = !jit::is_library_kernel(*kernel)});
    launcher(call_.prepared->choice(position, first));
  }

  const Executable& executable_;
  const Call& call_;
  Launches launches_;
  Device device_;
  Workspace workspace_;
  std::size_t parameters_ = plan_.parameters.size();
  int missing_ = 0;
  std::optional<std::uint64_t> digest_;
  Tensor host_word_;
  Arena<4096> memory_;
  std::pmr::vector<Named> inputs_{&memory_};
  std::pmr::vector<Tensor> scratch_{&memory_};
  std::pmr::vector<i64> answers_{&memory_};
  /// For when another thread has the memo. It is left uninitialised until then.
  union Spare {
    Spare() {}
    Cell<i64> cells[max_nodes];
  } spare_;
};

} // namespace

std::string format_message(const std::string& pattern, const std::vector<std::string>& parts) try {
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const std::string& part : parts)
    store.push_back(part);
  return fmt::vformat(pattern, store);
} catch (const fmt::format_error&) {
  return pattern;
}

const TileConfig& Preparation::choice(std::size_t step, const TileConfig& first) const {
  for (const TunedChoice& each : *choices)
    if (std::cmp_equal(each.step, step) && each.first == first)
      return each.chosen;
  return first;
}

bool Executable::run(const Call& call) const {
  const jit::LaunchState& state = jit::launch_state();
  Launches launches = state.precompiling ? Launches::precompiled : Launches::queued;
  if (call.mode == Mode::infer || call.mode == Mode::validate)
    launches =
        call.mode == Mode::infer || state.precompiling ? Launches::skipped : Launches::checked;
  else if (state.recorder)
    state.recorder->add_plan(*this);
  Run(*this, call, launches).take_steps();
  return launches == Launches::queued || launches == Launches::checked;
}

int Executable::missing_variants(const Call& call) const {
  std::array<Tensor, max_results> made;
  Call dry = call;
  dry.made = std::span(made).first(call.made.size());
  return Run(*this, dry, Launches::looked_up).take_steps();
}

} // namespace serra::plan
