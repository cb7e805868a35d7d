#include "tools/serra/options.h"

#include "runtime/lib/draft.h"
#include "serra/jit/autotune.h"
#include "serra/runtime/monitor.h"

namespace serra::cli {
namespace {

namespace fs = std::filesystem;

std::optional<Draft>& open_trace() {
  static std::optional<Draft> trace;
  return trace;
}

void begin_trace(const fs::path& path) {
  naming_file("write a trace to", path, [&] { open_trace().emplace(path); });
  set_reporter(trace_reporter(1, open_trace()->path()));
}

} // namespace

void set_action(CLI::App& command, std::function<ExitStatus()> run) {
  command.callback([&command, run = std::move(run)] {
    if (const ExitStatus status = command.get_subcommands().empty() ? run() : success)
      throw CLI::RuntimeError(status);
  });
}

void finish_trace(bool keep) {
  std::optional<Draft>& trace = open_trace();
  if (trace && keep) {
    set_reporter(nullptr);
    trace->commit(Flush::yes);
  }
  trace.reset();
}

void DeviceOptions::add_arch(CLI::App& command) {
  command.add_option("--arch", arch, "The simulator's architecture")
      ->check(CLI::IsMember({"sm_80", "sm_90a"}));
}

void DeviceOptions::add_all(CLI::App& command) {
  command.add_option("--device", name, "cpu, sim, cuda or cuda:N; by default the best real one");
  add_arch(command);
  command.add_option("--threads", threads, "How many CPU threads; by default all cores")
      ->check(at_least_one);
  command.add_option("--tune", tuning, "Autotune; or off, cache-only or retune. Else SERRA_TUNE")
      ->type_name("MODE")
      ->expected(0, 1)
      ->default_str("tune");
  command.add_option("--trace", trace, "Write a timeline of launches and compiles, for Perfetto")
      ->type_name("FILE");
}

Device DeviceOptions::open() const {
  set_tuning_mode(tuning.empty() ? tuning_mode() : parse_tuning_mode(tuning));
  if (threads)
    set_cpu_threads(threads);
  Device device = name.empty() ? Device::best() : Device::parse(name);
  if (name == "sim" && !arch.empty())
    device = Device::sim(arch);
  int capability = 0;
  try {
    capability = device.compute_capability();
  } catch (const DeviceError& error) {
    fail("cannot use {}: {}", to_string(device), error.what());
  }
  if (!arch.empty() && device.is_cpu())
    fmt::print(stderr, "serra: --arch has no effect on the cpu; add --device sim\n");
  else if (!arch.empty() && !arch.starts_with(fmt::format("sm_{}", capability)))
    fail("--arch is {}, but {} is an sm_{}", arch, to_string(device), capability);
  if (!trace.empty())
    begin_trace(trace);
  return device;
}

} // namespace serra::cli
