#include "bench/dlrm.h"

#include "bench/peers.h"
#include "support/fail.h"

#include <cstring>
#include <unistd.h>

namespace serra::cli {

void add_dlrm_benchmark(CLI::App& bench) {
  static std::string python;
  CLI::App* command = bench.add_subcommand("dlrm", "Time a step of TorchRec's DLRM beside FBGEMM");
  command->add_option("--peers", python, "A Python with TorchRec and Serra's wheel")
      ->type_name("PYTHON")
      ->required();
  command->allow_extras()->footer("It also takes --rounds N, --threads N, --rows N and --json.");
  set_action(*command, [command]() -> ExitStatus {
    std::vector<std::string> words = command->remaining();
    words.insert(words.begin(), {python, script_path("peer_dlrm.py").string()});
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    execvp(python.c_str(), arguments.data());
    fail("cannot run {}: {}", python, std::strerror(errno));
  });
}

} // namespace serra::cli
