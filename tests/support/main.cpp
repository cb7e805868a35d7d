#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"
#include "tests/support/process.h"

int main(int argc, char** argv) {
  // Tests neither read nor fill the user's own cache. Being static, this goes on a skip too.
  static const serra::test::TemporaryDirectory cache;
  setenv("SERRA_CACHE_DIR", cache.path().c_str(), 1);
  // Catch 2 returns the number of failures, which could be the status that means a skip.
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
