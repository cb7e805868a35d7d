// Seeded graphs that are rich in what the rewrite patterns look for.
#pragma once

#include "tests/graph/harness.h"

namespace serra::test {

/// Its values stay near 1, and all its functions are continuous, so rounding stays small.
Harness random_graph(std::uint64_t seed);

} // namespace serra::test
