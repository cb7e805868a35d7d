// Each misuse of the language gives an error with its line and its cause.

#include "tests/dsl/run.h"

#include <pthread.h>

using namespace serra;
using namespace serra::test;

namespace {

/// `body` must be refused for `cause`, at the line of this call.
void refused(const std::string& cause, const std::function<void(const View&)>& body,
             SourceLocation call = SourceLocation::current()) {
  CAPTURE(call.line());
  Kernel kernel("misuse", [&](const Dense<f32>& x) { body(x); });
  try {
    kernel.precompile(Device::cpu(), Tensor::placeholder({}, DType::f32, {4, 4}));
    FAIL_CHECK("nothing was thrown");
  } catch (const CompileError& error) {
    CHECK_THAT(error.what(),
               says("error_test.cpp:" + std::to_string(call.line()) + ": ") && says(cause));
  }
}

Tile floats(const Shape& shape) {
  return zeros<f32>(shape);
}

} // namespace

// Each case stays on one line, which is the line that its error must name.
// clang-format off
#define REFUSED(cause, ...) refused(cause, [&]([[maybe_unused]] const View& x) { __VA_ARGS__; })

TEST_CASE("shapes that do not fit are named", "[errors]") {
  REFUSED("shapes [4, 8] and [4] together", floats({4, 8}) + floats({4}));
  REFUSED("has f32[4, 8] and f32[4, 8]", dot(floats({4, 8}), floats({4, 8})));
  REFUSED("cannot reshape f32[4, 8] to [16]", reshape(floats({4, 8}), {16}));
  REFUSED("cannot broadcast f32[4] to [8]", broadcast(floats({4}), {8}));
  REFUSED("powers of two, but are [4, 3]", load(x, {0, 0}, {4, 3}));
  REFUSED("powers of two, but are [0]", arange(0));
  REFUSED("rank 2 cannot take an index of rank 1", load(x, {0}, {4}));
  REFUSED("rank 2 has no tile of shape [4]", store(x, {0, 0}, floats({4})));
  REFUSED("no axis 2 among 2", sum(floats({4, 4}), 2));
  REFUSED("[0, 0] is not an order", transpose(floats({4, 4}), {0, 0}));
  REFUSED("an index must be a scalar, but is i32[2]", load(x, {arange(2), 0}, {4, 4}));
  REFUSED("update f32[4] in place with a result of f32[2, 4]", floats({4}) += floats({2, 4}));
  REFUSED("the tile f32[4, 65536] is too large", load(x, {0, 0}, {4, 65536}));
  REFUSED("the tile f32[1024, 1024] is too large", floats({1024, 1}) * floats({1024}));
  REFUSED("but not 3", program_id(3));
}

TEST_CASE("dtypes that do not fit are named", "[errors]") {
  REFUSED("has f32[4, 4] and f16[4, 4]", dot(floats({4, 4}), zeros<f16>({4, 4})));
  REFUSED("takes integers, but has f32[4] and i32", floats({4}) & 1);
  REFUSED("must be bool, but is i32[4]", select(arange(4), 1, 2));
  REFUSED("a mask must be bool, but is f32[4]", load(x.data() + arange(4), floats({4})));
  REFUSED("an index must be an integer, but is f32", load(x, {0.5, 0}, {4, 4}));
  REFUSED("cannot bitcast f32[4] to i64", bitcast<i64>(floats({4})));
  REFUSED("no atomic and of f32", atomic_and(x.data(), 1));
  REFUSED("a counter must be i32, but is f32", draw_ticket(x.data()));
  REFUSED("from a parameter of the kernel", draw_ticket(pointer_at<i32>(scalar<i64>(0))));
  REFUSED("adds a tile to a view", ordered_add(x, {0, 0}, scalar<f32>(1), x.data(), 0));
  REFUSED("moves by integers, not by f32[4]", x.data() + floats({4}));
  REFUSED("takes f32 but gives bool", reduce(floats({4}), 0, std::less()));
  REFUSED("only do arithmetic", scan(floats({4}), 0, [&](auto&...) { return load(x, {0, 0}); }));
}

TEST_CASE("control flow that cannot be traced is refused", "[errors]") {
  Tile t;
  Tiles all;
  auto reset = [&] { t = floats({4}); all = {t}; };
  REFUSED("cannot decide a C++ if", if (program_id(0) > 0) return);
  REFUSED("cannot be left by break", for (Tile i : range(4)) break);
  REFUSED("cannot be left by break or return", for (Tile i : range(4)) return);
  REFUSED("step cannot be 0", range(0, 4, 0));
  REFUSED("a condition must be a scalar, but is bool[4]", exit_if(arange(4) > 0));
  REFUSED("f32[4] before this body, but i64 at its end", reset(); for (Tile i : range(4)) t = i);
  REFUSED("destroys a tile", reset(); for (Tile i : range(4)) all = Tiles{floats({4})});
  REFUSED("has not been given a value", Tile none; exp(none));
  REFUSED("made inside a loop", Tile inner; for (Tile i : range(4)) inner = i; exp(inner));
  REFUSED("made inside", Tile u, v = arange(2); if_(true, [&] { u = v; }); exp(u));
  REFUSED("or kernel that has ended", exp(t));
}

TEST_CASE("a body with no end is refused", "[errors]") {
  REFUSED("more than 16384 operations", for (Tile t = floats({4});;) t = exp(t));
  REFUSED("more than 16384 operations", for (Tile i : range(4)) for (;;) store(x, {i, 0}, 1));
  REFUSED("more than 16384 operations", for (;;) for (Tile i : range(4)) {});
  REFUSED("nest at most 256 deep", std::function<void()> f = [&] { if_(true, f); }; f());
}
// clang-format on

DEVICE_TEST_CASE("too many instructions are refused, naming the line of most", "[errors]") {
  // A GPU's thread repeats each step for its 512 elements, where a CPU loops.
  const int steps = device.is_cpu() ? 1200 : 300;
  constexpr int line = __LINE__ + 4;
  Kernel unrolled("unrolled", [&](const Dense<f32>& x) {
    Tile tile = load(x, {0}, {65536});
    for (int step = 0; step < steps; ++step)
      tile = tanh(tile);
    store(x, {0}, tile);
  });
  CHECK_THROWS_WITH(unrolled.precompile(device, Tensor::placeholder(device, DType::f32, {4})),
                    says("error_test.cpp:" + std::to_string(line) + ": the kernel comes to") &&
                        says("may have 131072"));
}

TEST_CASE("a chain of thousands of operations compiles on a small stack", "[errors]") {
  const auto work = [](void* result) -> void* {
    *static_cast<Values*>(result) = result_of({}, 2, [] {
      Tile tile = cast<f32>(arange(2));
      const Tile one = full({2}, 1.0);
      for (int step = 0; step < 6000; ++step)
        tile = tile + one;
      return tile;
    });
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  pthread_t thread{};
  Values result;
  REQUIRE(pthread_create(&thread, &attributes, work, &result) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(result == Values{6000, 6001});
}

TEST_CASE("tiles need a kernel", "[errors]") {
  CHECK_THROWS_WITH(arange(4), says("error_test.cpp") && says("only inside the body of a kernel"));
}

TEST_CASE("a body's own exception passes through, and the next trace works", "[errors]") {
  auto thrower = [] {
    for (Tile i : range(4))
      if_(i > 0, [] { throw std::range_error("mine"); });
    return arange(1);
  };
  CHECK_THROWS_AS(result_of({}, 1, thrower), std::range_error);
  CHECK(result_of({}, 2, [] { return arange(2); }) == Values{0, 1});
}

GPU_TEST_CASE("too much shared memory is refused, naming the tile and its line", "[errors]") {
  constexpr int line = __LINE__ + 2;
  Kernel greedy("greedy", [](const Dense<f32>& x) {
    Tile wide = load(x, {0, 0}, {64, 1024});
    store(x, {0, 0}, dot(wide, transpose(wide)));
  });
  CHECK_THROWS_WITH(greedy.precompile(device, Tensor::placeholder(device, DType::f32, {64, 1024})),
                    says("error_test.cpp:" + std::to_string(line)) && says("f32[64, 1024]") &&
                        says("needs 262144 bytes of shared memory"));
}
