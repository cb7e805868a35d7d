// `serra cache`, which shows and clears the kernel cache.
#pragma once

namespace CLI { // NOLINT(readability-identifier-naming): the library's own name.
class App;
}

namespace serra::cli {

/// Adds the subcommand, which runs as soon as it has been parsed.
const CLI::App& add_cache_command(CLI::App& app);

} // namespace serra::cli
