// Joins a target to libFuzzer. The last argument is the corpus, or an input to run again.

#include "tests/fuzz/parsers/target.h"
#include "tests/support/process.h"

#include <fmt/core.h>

#include <charconv>
#include <csignal>
#include <cstdint>
#include <ctime>

using namespace serra;

namespace {

/// libFuzzer's own limit is on the wall clock, which would give less fuzzing on a busy machine.
void stop_after_cpu_seconds(std::string_view text) {
  itimerspec limit{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), limit.it_value.tv_sec);
  if (error != std::errc() || end != text.end() || limit.it_value.tv_sec < 1) {
    fmt::print(stderr, "expected a number of seconds to fuzz for, got '{}'\n", text);
    std::exit(2);
  }
  // This signal asks libFuzzer to print its totals and succeed.
  sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  fuzz::expect(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0 &&
                   timer_settime(timer, 0, &limit, nullptr) == 0,
               "the timer starts");
}

} // namespace

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::string_view last = (*argv)[*argc - 1];
  if (last.starts_with('-') || std::filesystem::is_regular_file(last))
    return 0;
  const std::filesystem::path corpus = last;
  std::filesystem::create_directories(corpus);
  for (int number = 0; const std::string& seed : fuzz::seeds())
    test::write_file(corpus / fmt::format("seed-{}", number++), seed);
  if (const char* seconds = std::getenv("SERRA_FUZZ_SECONDS"))
    stop_after_cpu_seconds(seconds);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
