#include "jit/lib/cache/build_id.h"
#include "tests/support/catch.h"

#include <cstdio>

namespace serra::jit {

TEST_CASE("a key is the XXH3-128 of its bytes", "[hash]") {
  CHECK(Key::of("").hex() == "99aa06d3014798d86001c324468d497f");
}

TEST_CASE("a hasher sees each field, their order and their bounds", "[hash]") {
  const auto key = [](const auto&... fields) {
    Hasher hasher;
    (hasher.add(fields), ...);
    return hasher.finish();
  };
  CHECK(key("ab", 1, true) == key(std::string("ab"), 1L, true));
  CHECK(key("ab", "c") != key("a", "bc"));
  CHECK(key(1, 2) != key(2, 1));
  CHECK(key("a") != key("a", ""));
  CHECK(key(Key{1, 2}) != key(Key{1, 3}));
}

TEST_CASE("each loaded library has its own build id", "[hash]") {
  static const int in_program = 0;
  const Key program = build_id_of(&in_program);
  CHECK(program == build_id_of("also in the program"));
  CHECK(program != build_id());
  CHECK(build_id_of(stdout) != build_id());
  CHECK(build_id_of(stdout) != program);
  CHECK_THROWS_WITH(build_id_of(nullptr), test::says("no loaded library"));
}

} // namespace serra::jit
