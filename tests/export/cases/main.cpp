// Runs cases from an export, with no compiler, and exits with 0 if all give what they expect.
//
//     serra-check-export FILE DEVICE DTYPE CASE...
//
// DTYPE is what floating inputs are converted to. Cases that this would round are skipped.

#include "serra/jit/export.h"
#include "support/fail.h"
#include "tools/serra/call.h"
#include "tools/serra/compare.h"

using namespace serra;

namespace {

bool passes(const Stream& stream, const cli::Case& input, const char* path) {
  const cli::Call call(stream, input);
  call.forward_and_backward();
  stream.synchronize();
  const cli::NamedTensors results = call.results();
  bool passed = !input.expected.empty();
  for (const auto& [name, expected] : input.expected)
    if (const cli::Comparison found = cli::compare(results.at(name), expected, input.tolerance);
        !found.passed()) {
      fmt::print(stderr, "{}: {} does not match: {}\n", path, name, found.problem);
      passed = false;
    }
  return passed;
}

} // namespace

int main(int argc, char** argv) try {
  if (argc < 5)
    fail("usage: serra-check-export FILE DEVICE DTYPE CASE...");
  Export::load(argv[1]);
  const Stream stream = Device::parse(argv[2]);
  const std::optional<DType> dtype = parse_dtype(argv[3]);
  if (!dtype)
    fail("there is no dtype '{}'", argv[3]);
  int passed = 0, failed = 0;
  for (const char* path : std::span(argv, argc).subspan(4))
    if (const cli::Case input = cli::Case::load(stream, {path, dtype}); !input.rounded)
      ++(passes(stream, input, path) ? passed : failed);
  fmt::print("{} cases passed and {} failed, with dtype {}\n", passed, failed, argv[3]);
  return failed == 0 && passed > 0 ? 0 : 1;
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
