// Steps in the manner of Triton's kernels: the types that only kernels have, and pointer arithmetic
// from which the compiler recovers windows.

#include "tests/fuzz/generator.h"

#include <algorithm>

namespace serra::fuzz {

using Elements = const std::vector<i64>&;

Variable Generator::in_other_type(const Variable& x) {
  const Variable y = beside(x.shape);
  if (one_in(2)) {
    const auto dtype = choose<DType>({DType::u8, DType::u16, DType::u32, DType::u64});
    const i64 kind = between(0, 5), bits = 8 * size_of(dtype);
    const u64 all = Literal::highest(dtype).integer();
    return map(
        {as(x, DType::i64), as(y, DType::i64)}, DType::i64, HUGE_VAL,
        [=](const Tiles& t) {
          const Tile a = cast(t[0], dtype), b = cast(t[1], dtype);
          const Tiles results = {
              a / b, a % b, a >> b, umulhi(a, b), maximum(a * b, ~b), select(a < b, a - b, b)};
          return cast<i64>(results[kind]);
        },
        [=](Elements e) {
          const u64 a = e[0] & all, b = e[1] & all;
          const std::array<u64, 6> results = {
              b ? a / b : 0,
              b ? a % b : a,
              std::cmp_less(b, bits) ? a >> b : 0,
              static_cast<u64>(static_cast<__uint128_t>(a) * b >> bits),
              std::max(a * b & all, ~b & all),
              a < b ? (a - b) & all : b};
          return results.at(kind);
        });
  }
  // Each of these types holds the small integers exactly.
  const auto dtype =
      choose<DType>({DType::f64, DType::f32, DType::bf16, DType::f8e4m3, DType::f8e5m2});
  const i64 kind = between(0, 4);
  return map(
      {small_as(x, DType::f32), small_as(y, DType::i32)}, DType::f32, 216,
      [=](const Tiles& t) {
        const Tile a = cast(t[0], dtype), b = cast(t[1], dtype);
        const Tiles results = {fma(a, b, a), rint(pow(a, 3)), rint(expm1(log1p(abs(a)))),
                               maximum_or_nan(a, b), select(a < b, b, a)};
        return cast<f32>(results[kind]);
      },
      [=](Elements e) {
        const i64 a = e[0], b = e[1];
        return std::array{a * b + a, a * a * a, std::abs(a), std::max(a, b), std::max(a, b)}.at(
            kind);
      });
}

Variable Generator::product_in_other_type() {
  const auto dtype = choose<DType>({DType::f64, DType::f16, DType::f8e4m3, DType::f8e5m2});
  const i64 batch = dtype == DType::f16 || one_in(4) ? 2 : 1, rows = product_size({});
  const i64 depth = product_size({rows}), columns = product_size({rows, depth});
  const bool fast = one_in(2), flipped = one_in(2);
  const Variable a = fresh_load(DType::f16, {batch * rows, depth}, 0);
  const Variable b = fresh_load(
      DType::f16, flipped ? Shape{batch * columns, depth} : Shape{batch * depth, columns}, 0);
  return derive(
      {a, b}, DType::f32, {batch * rows, columns}, a.bound * b.bound * static_cast<double>(depth),
      [=](const Tiles& t) {
        const auto operand = [&](const Tile& x) {
          return cast(batch == 1 ? x : reshape(x, {batch, x.size(0) / batch, x.size(1)}), dtype);
        };
        const Tile left = operand(t[0]), right = operand(t[1]);
        const Tile sums = dot(left, flipped ? transpose(right) : right, 0, FastAccumulation{fast});
        return cast<f32>(reshape(sums, {batch * rows, columns}));
      },
      [=](const Arrays& in, const Coordinates& at) {
        const i64 which = at[0] / rows;
        i64 total = 0;
        for (i64 k = 0; k < depth; ++k)
          total += in[0].elements[at[0] * depth + k] *
                   in[1].elements[which * depth * columns +
                                  (flipped ? at[1] * depth + k : k * columns + at[1])];
        return total;
      });
}

/// The elements `first + strides · (starts + position)` of a program's row of memory.
struct Generator::Strided {
  struct Axis {
    Variable start, stride;
    /// The mask keeps `low <= start + position < high`, and then `period` folds it, if not 0.
    i64 low, high, period;
    int spelling;
  };

  /// `further` moves one axis's start.
  std::pair<Tile, Tile> trace(const Traced& state, int moving = 0, const Tile& further = {}) const {
    Tile offsets = scalar<i32>(0), mask = scalar<bool>(true);
    for (int number = 0; const auto& [start, stride, low, high, period, spelling] : axes) {
      Shape line(shape.size(), 1);
      line[number] = shape[number];
      const Tile own = reshape(arange(shape[number]), line);
      const Tile first = number++ == moving && further.defined() ? state.values[start.id] + further
                                                                 : state.values[start.id];
      const Tile position = first + own;
      offsets = offsets + (period ? position % period : position) * state.values[stride.id];
      const Tiles below = {position < high, own<high - first, position <= high - 1, high> position};
      mask = mask & below[spelling];
      if (low > 0 || may_be_negative)
        mask = mask & (spelling % 2 ? position >= low : position > low - 1);
    }
    return {offsets, mask};
  }

  Pointer base(const Traced& state) const {
    return state.views[memory][program_id(0)].data() + first;
  }

  /// Null where the mask is off.
  i64* element(Evaluated& state, const Coordinates& at) const {
    i64 offset = first;
    for (int number = 0; const auto& [start, stride, low, high, period, spelling] : axes) {
      const i64 position = state.values[start.id].elements[0] + at[number];
      if (position < low || position >= high)
        return nullptr;
      offset += (period ? position % period : position) * state.values[stride.id].elements[0];
      ++number;
    }
    return state.element(memory, {state.program, offset});
  }

  Shape shape;
  std::vector<Axis> axes = {};
  int memory = 0;
  i64 first = 0;
  bool may_be_negative = false;
};

Generator::Strided Generator::strided(DType dtype, const Shape& shape, bool is_written) {
  Strided access{shape, std::vector<Strided::Axis>(shape.size())};
  access.may_be_negative = one_in(4);
  const bool is_aligned = !one_in(3), in_order = !one_in(4);
  const DType counts = one_in(3) ? DType::i32 : DType::i64;
  i64 stride = one_in(5) ? 2 : 1;
  for (std::size_t turn = 0; turn < shape.size(); ++turn) {
    const std::size_t axis = in_order ? shape.size() - 1 - turn : turn;
    const i64 size = shape[axis], unit = is_aligned ? 16 : 1,
              step = choose<i64>({0, size / 2, size});
    const i64 shift = access.may_be_negative ? -between(0, size) / unit * unit : 0;
    const i64 high = ceil_div(between(size / 2, 3 * size), unit) * unit;
    const Variable start = map(
        {choose(counters_)}, counts, 1e4,
        [=](const Tiles& t) { return cast((t[0] & 3) * step + shift, counts); },
        [=](Elements e) { return (e[0] & 3) * step + shift; });
    // The compiler cannot know the second of these.
    const bool is_hidden = one_in(4);
    const Variable by = map(
        {}, counts, 1e6,
        [=](const Tiles&) {
          return cast(is_hidden ? num_programs(1) * stride : scalar<i64>(stride), counts);
        },
        [=](Elements) { return stride; });
    const i64 period = !is_written && one_in(5) ? ceil_div(between(1, size), unit) * unit : 0;
    access.axes[axis] = {start, by,     one_in(5) ? between(0, size / 2) : 0,
                         high,  period, static_cast<int>(between(0, 3))};
    stride = stride * std::max<i64>(high, 1) + (is_aligned ? 0 : between(0, 1) * 2);
  }
  access.memory = new_memory(dtype, {stride + 1}, true);
  return access;
}

Variable Generator::strided_load(const Strided& access, i64 fill) {
  const auto hint = static_cast<Cache>(one_in(3) ? between(1, 3) : 0);
  return define(
      program_.memory[access.memory].dtype, access.shape, small_bound,
      [=](Traced& state) {
        const auto [offsets, mask] = access.trace(state);
        return load(access.base(state) + offsets, mask, fill, hint);
      },
      [=](Evaluated& state) {
        return Array::generate(access.shape, [&](const Coordinates& at) {
          const i64* element = access.element(state, at);
          return element ? *element : fill;
        });
      });
}

/// Where a stride is 2, the second of two accesses takes the elements that the first skips.
void Generator::strided_accesses(const Variable& x) {
  const bool stores = one_in(2);
  Strided access = strided(x.dtype, x.shape, stores);
  const Variable values = small(x), others = small_as(shaped(x.shape), x.dtype);
  const i64 fill = between(0, 1), first = between(0, 1);
  for (const bool is_second : {false, true}) {
    access.first = first ^ is_second;
    const int id = (is_second ? others : values).id;
    if (!stores) {
      output(strided_load(access, fill));
      continue;
    }
    add({[=](Traced& state) {
           const auto [offsets, mask] = access.trace(state);
           store(access.base(state) + offsets, state.values[id], mask);
         },
         [=](Evaluated& state) {
           for_each_position(access.shape, [&](const Coordinates& at) {
             if (i64* element = access.element(state, at))
               *element = state.values[id][at];
           });
         }});
  }
  if (stores)
    strided_load(access, fill);
}

void Generator::pointer_product_loop() {
  const DType dtype = product_dtype(), sums = is_floating(dtype) ? DType::f32 : DType::i32;
  const i64 rows = product_size({}), depth = product_size({rows}),
            columns = product_size({rows, depth});
  const i64 trips = between(0, max_trips);
  // The right operand may be kept in bytes, and widened in the loop.
  const Strided a = strided(dtype, {rows, depth}, false);
  const Strided b = strided(one_in(3) ? DType::i8 : dtype, {depth, columns}, false);
  const bool counts_trips = one_in(2), carries = one_in(2) && a.axes[1].period == 0;
  define(
      sums, {rows, columns}, small_bound * small_bound * static_cast<double>(depth * trips),
      [=](Traced& state) {
        Tile total = zeros({rows, columns}, sums);
        Pointer left = a.base(state) + a.trace(state).first;
        const Tile count = num_programs(1) * trips;
        for (const Tile& counter : counts_trips ? range(count) : range(0, count * depth, depth)) {
          const Tile k = counts_trips ? counter * depth : counter;
          const auto [across, on_left] = a.trace(state, 1, k);
          const auto [down, on_right] = b.trace(state, 0, k);
          const Tile first = load(carries ? left : a.base(state) + across, on_left);
          total = dot(first, cast(load(b.base(state) + down, on_right), dtype), total);
          left += depth * state.values[a.axes[1].stride.id];
        }
        return total;
      },
      [=](Evaluated& state) {
        const auto matrix = [&](const Strided& access, const Shape& shape) {
          return Array::generate(shape, [&](const Coordinates& at) {
            const i64* element = access.element(state, at);
            return element ? *element : 0;
          });
        };
        const i64 all = depth * trips;
        const Array left = matrix(a, {rows, all}), right = matrix(b, {all, columns});
        return Array::generate({rows, columns}, [&](const Coordinates& at) {
          i64 total = 0;
          for (i64 k = 0; k < all; ++k)
            total += left.elements[at[0] * all + k] * right.elements[k * columns + at[1]];
          return total;
        });
      });
}

} // namespace serra::fuzz
