// Tiles that are far larger than their data, and outputs that are larger than the cache.

#include "runtime/cpu/write_stream.h"
#include "tests/dsl/run.h"

#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

/// Streams every output while it lives.
class Streaming {
public:
  Streaming() { cpu::set_least_streamed_bytes(0); }
  Streaming(const Streaming&) = delete;
  Streaming& operator=(const Streaming&) = delete;
  ~Streaming() { cpu::set_least_streamed_bytes(before_); }

private:
  i64 before_ = cpu::least_streamed_bytes();
};

} // namespace

DEVICE_TEST_CASE("a reduction takes in the fill past the end of its load", "[reduce]") {
  constexpr i64 size = 256, lines = 4;
  const Kernel fold(
      "fold", [](const Dense<>& x, const Dense<>& out, const Scalar<i32>& fill, Const<int> axis) {
        const Shape shape = axis == 0 ? Shape{size, lines} : Shape{lines, size};
        const Tile tile = load(x, {0, 0}, shape, cast(fill, x.dtype()));
        const Tile peak = max(tile, axis, keep_dims), gaps = peak - tile;
        store(out[0], {0}, reshape(peak, {lines}));
        store(out[1], {0}, min(tile, axis));
        store(out[2], {0}, sum(gaps * 2, axis));
        store(out[3], {0}, max(gaps + 1, axis));
      });
  const int axis = GENERATE(0, 1);
  const DType dtype = GENERATE(DType::f32, DType::i32);
  for (const i64 length : {0, 1, 31, 32, 33, 200, 255, 256, 300})
    for (const int fill : {-20, 3, 20}) {
      CAPTURE(axis, to_string(dtype), length, fill);
      // The tile's last line is all fill.
      const Values values = random_values(DType::i32, 3 * 300, length, -9, 9);
      Values expected(4 * lines);
      for (i64 line = 0; line < lines; ++line) {
        Values seen(size, fill);
        for (i64 at = 0; line < 3 && at < std::min(length, size); ++at)
          seen[at] = values[axis == 0 ? at * 3 + line : line * 300 + at];
        const auto [least, peak] = std::ranges::minmax(seen);
        expected[line] = peak;
        expected[lines + line] = least;
        expected[2 * lines + line] = 2 * (peak * size - std::reduce(seen.begin(), seen.end()));
        expected[3 * lines + line] = peak - least + 1;
      }
      const Tensor x = upload(stream, dtype, axis == 0 ? Dims{300, 3} : Dims{3, 300}, values);
      const Tensor out = poisoned(stream, dtype, {4, lines});
      fold.launch(stream, 1, x.slice(axis, 0, length), out, fill, axis);
      CHECK(download(out) == expected);
    }
}

DEVICE_TEST_CASE("a load that starts whole vectors before its array reads nothing there",
                 "[reduce]") {
  const Kernel least("least", [](const Dense<>& x, const Dense<>& out, Const<int> before) {
    store(out, {0}, min(load(x, {0, -before}, {16, 32}), 0));
  });
  const DType dtype = GENERATE(DType::f32, DType::f64, DType::i64);
  const int before = GENERATE(4, 8, 16);
  const Tensor x = Tensor::full(stream, dtype, {16, 64}, -4), out = poisoned(stream, dtype, {32});
  least.launch(stream, 1, x.slice(1, 32, 40), out, before);
  Values expected(32);
  std::fill_n(expected.begin() + before, 8, -4);
  CHECK(download(out) == expected);
}

DEVICE_TEST_CASE("a sum is NaN if only its fill makes it so", "[reduce]") {
  const Kernel total("total", [](const Dense<f32>& x, const Dense<f32>& out) {
    store(out, {0}, sum(0 / load(x, {0}, {512})));
  });
  const Tensor x = Tensor::full(stream, DType::f32, {512}, 2),
               out = poisoned(stream, DType::f32, {1});
  total.launch(stream, 1, x, out);
  CHECK(download(out) == Values{0});
  total.launch(stream, 1, x.slice(0, 0, 64), out);
  CHECK(std::isnan(download(out)[0]));
}

TEST_CASE("streamed rows land where they belong, in the order of their stores") {
  const Streaming streaming;
  const Kernel stamp("stamp", [](const Dense<i32>& corners, const Dense<>& out) {
    for (Tile turn : range(corners.rows())) {
      const Tile numbers = reshape(arange(4 * 64), {4, 64}) % 64 + cast<i32>(turn % 50);
      store(out[program_id(0)], {load(corners, {turn, 0}), load(corners, {turn, 1})},
            cast(numbers, out.dtype()));
    }
  });
  const DType dtype = GENERATE(DType::i8, DType::bf16, DType::f32, DType::i64);
  constexpr i64 programs = 37, rows = 23, turns = 40;
  for (const i64 columns : {1, 7, 63, 64, 101})
    for (const i64 gap : {0, 3}) {
      CAPTURE(to_string(dtype), columns, gap);
      Values corners = random_values(DType::i32, 2 * turns, columns, -5, rows);
      // Half are whole rows that follow each other, and the others hang over any edge.
      for (i64 turn = 0; turn < turns / 2; ++turn) {
        corners[2 * turn] = static_cast<double>(4 * (turn % 6));
        corners[2 * turn + 1] = 0;
        corners[turns + 2 * turn + 1] = corners[turns + 2 * turn + 1] * 6 - 30;
      }
      const i64 pitch = columns + gap;
      Values expected(programs * rows * pitch, -1);
      for (i64 at = 0; at < std::ssize(expected); ++at)
        for (i64 turn = 0; turn < turns && at % pitch < columns; ++turn) {
          const double row = static_cast<double>(at / pitch % rows) - corners[2 * turn];
          const double column = static_cast<double>(at % pitch) - corners[2 * turn + 1];
          if (row >= 0 && row < 4 && column >= 0 && column < 64)
            expected[at] = column + static_cast<double>(turn);
        }
      const Tensor out = Tensor::full({}, dtype, {programs, rows, pitch}, -1);
      stamp.launch({}, programs, upload({}, DType::i32, {turns, 2}, corners),
                   out.slice(2, 0, columns));
      CHECK(download(out) == expected);
    }
}

TEST_CASE("a kernel reads what it has stored, and may update in place, however large the tensor") {
  const Streaming streaming;
  const Tensor x = upload({}, DType::f32, iota(1000)), y = poisoned({}, DType::f32, {1000});
  Kernel("twice", [](const Dense<f32>& from, const Dense<f32>& to) {
    store(to, {0}, load(from, {0}, {1024}) + 1);
    store(to, {0}, load(to, {0}, {1024}) + 1);
  }).launch({}, 1, x, y);
  CHECK(download(y) == iota(1000, 2));
  Kernel("once", [](const Dense<f32>& from, const Dense<f32>& to) {
    store(to, {program_id(0) * 128}, load(from, {program_id(0) * 128}, {128}) + 1);
  }).launch({}, 8, y, y);
  CHECK(download(y) == iota(1000, 3));
}

DEVICE_TEST_CASE("a few rows multiply a large transposed tile", "[product]") {
  constexpr i64 rows = 13, keys = 50, depth = 61;
  const Values a = random_values(DType::i32, rows * depth, 1, -9, 9);
  const Values b = random_values(DType::i32, keys * depth, 2, -9, 9);
  Values expected(rows * keys);
  for (i64 at = 0; at < rows * keys; ++at)
    for (i64 k = 0; k < depth; ++k)
      expected[at] += a[at / keys * depth + k] * b[at % keys * depth + k];
  const Tensor out = poisoned(stream, DType::f32, {rows, keys});
  Kernel("few",
         [](const Dense<f32>& x, const Dense<f32>& y, const Dense<f32>& z) {
           store(z, {0, 0}, dot(load(x, {0, 0}, {16, 64}), transpose(load(y, {0, 0}, {64, 64}))));
         })
      .launch(stream, 1, upload(stream, DType::f32, {rows, depth}, a),
              upload(stream, DType::f32, {keys, depth}, b), out);
  CHECK(download(out) == expected);
}
