// serra-fuzz: runs seeded random tile programs on each device and in a reference evaluator.

#include "runtime/cpu/write_stream.h"
#include "tests/fuzz/program.h"
#include "tests/support/process.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace serra::fuzz {
namespace {

struct Options {
  std::uint64_t first = 0;
  std::uint64_t count = 100;
  std::vector<std::string> devices = {"cpu", "sim"};
  std::string cpu_features;
  bool skip_verifier = false;
  bool of_products = false;
  std::filesystem::path reproducers = ".";
  std::filesystem::path dump;
};

/// Prints what went wrong, if anything did.
bool agrees(std::uint64_t seed, const Options& options) {
  Program program = Program::generate(seed, options.of_products);
  const Program expected = program.evaluate();
  Kernel kernel = program.kernel();
  for (const std::string& name : options.devices) {
    // With no architecture named, the seeds take turns on the simulated GPUs.
    Device device = name == "sim" ? Device::sim(static_cast<int>(seed % 2)) : Device::parse(name);
    std::string problem;
    try {
      problem = program.compare(kernel, device, expected);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!problem.empty()) {
      fmt::print("seed {} on {}: {}\n", seed, to_string(device), problem);
      return false;
    }
  }
  return true;
}

void write_reproducer(std::uint64_t seed, const Options& options) {
  Program program = Program::generate(seed, options.of_products);
  std::filesystem::path path = options.reproducers / fmt::format("fuzz-{}.mlir", seed);
  const Program::Tensors tensors = program.upload({});
  test::write_file(
      path, fmt::format("// serra-opt --tile-cpu-pipeline, or --tile-gpu-pipeline=stages={}\n{}",
                        program.options.stages,
                        program.kernel().ir(program.options, tensors.views, tensors.matrices)));
  fmt::print("seed {} failed; its IR is in {}\n", seed, path.string());
}

/// Runs seeds from `seed` on in a child process, so that a crash costs only one of them. Gives the
/// first that failed, or `end`.
std::uint64_t run_until_failure(std::uint64_t seed, std::uint64_t end, const Options& options) {
  void* shared =
      mmap(nullptr, sizeof seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "mmap");
  auto* reached = new (shared) std::uint64_t(seed);
  std::fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    constexpr unsigned seconds_for_a_seed = 120;
    for (; *reached < end; ++*reached) {
      alarm(seconds_for_a_seed);
      cpu::set_least_streamed_bytes(*reached % 2 ? 0 : INT64_MAX);
      if (!agrees(*reached, options))
        break;
    }
    std::fflush(stdout);
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0)
    throw std::system_error(errno, std::generic_category(), "fork");
  seed = *reached;
  munmap(shared, sizeof seed);
  if (WIFSIGNALED(status))
    fmt::print("seed {}: {}\n", seed, strsignal(WTERMSIG(status)));
  return seed;
}

int run(const Options& options) {
  // A driver cannot be used after a fork, so only a child may look for the device.
  for (const std::string& name : options.devices) {
    if (Device device = Device::parse(name);
        !test::Child([&] { return device.available(); }).succeeded()) {
      constexpr int skip_status = 77;
      fmt::print("skipped: there is no device {}\n", name);
      return skip_status;
    }
  }
  const test::TemporaryDirectory cache;
  setenv("SERRA_CACHE_DIR", cache.path().c_str(), 1);
  // Warps run out of step, and one persistent block takes every program.
  setenv("SERRA_SIM_SHUFFLE", std::to_string(options.first + 1).c_str(), 0);
  setenv("SERRA_SIM_MULTIPROCESSORS", "1", 0);
  set_verify_passes(!options.skip_verifier);
  set_cpu_features(options.cpu_features);
  set_dump_directory(options.dump);
  std::uint64_t end = options.first + options.count;
  std::uint64_t failures = 0;
  for (std::uint64_t seed = options.first; (seed = run_until_failure(seed, end, options)) < end;
       ++seed) {
    ++failures;
    write_reproducer(seed, options);
  }
  fmt::print("{} of {} programs agree\n", options.count - failures, options.count);
  return failures == 0 ? 0 : 1;
}

} // namespace
} // namespace serra::fuzz

int main(int argc, char** argv) {
  serra::fuzz::Options options;
  CLI::App app("Runs seeded random tile programs on each device and in a reference evaluator");
  app.add_option("--seed", options.first, "The first seed");
  app.add_option("--count", options.count, "How many programs to run");
  app.add_option("--device", options.devices, "Where to run them; cpu and sim by default");
  app.add_option("--cpu-features", options.cpu_features, "Use only these, such as +avx,+avx2,+fma");
  app.add_option("--reproducers", options.reproducers, "Where to write a failed program's IR");
  app.add_option("--dump", options.dump, "Where to write every stage of every program");
  app.add_flag("--skip-verifier", options.skip_verifier, "Do not check the IR after each pass");
  app.add_flag("--products", options.of_products, "Give each program a loop of products");
  CLI11_PARSE(app, argc, argv);
  return serra::fuzz::run(options);
}
