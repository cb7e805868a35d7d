// Steps that read and write tensors. Every tensor's first axis is the program's number, so that
// programs never race.

#include "tests/fuzz/generator.h"

#include <algorithm>
#include <numeric>

namespace serra::fuzz {
namespace {

Index traced_index(const Traced& state, const Variables& index) {
  Index traced;
  for (const Variable& position : index)
    traced.emplace_back(state.values[position.id]);
  return traced;
}

/// The element of a tensor that position `at` of a tile stands for; null if there is none.
i64* window_element(Evaluated& state, int memory, const Variables& index, const Coordinates& at) {
  Coordinates place = {state.program};
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    place.push_back(state.values[index[axis].id].elements[0] + (at.empty() ? 0 : at[axis]));
  return state.element(memory, place);
}

/// An access by address to a tensor with one contiguous row for each program.
struct Addressed {
  Pointer pointer(const Traced& state) const {
    return state.views[memory][program_id(0)].data() + state.values[offsets.id];
  }
  /// Null where the mask is off.
  i64* element(Evaluated& state, const Coordinates& at) const {
    if (!state.values[mask.id][at])
      return nullptr;
    return state.element(memory, {state.program, state.values[offsets.id][at]});
  }

  int memory;
  Variable offsets, mask;
};

} // namespace

int Generator::new_memory(DType dtype, Shape sizes, bool is_plain) {
  const bool is_tidy = is_tame();
  is_plain |= is_tidy;
  sizes.insert(sizes.begin(), program_.programs);
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (!is_plain && sizes.size() > 2 && one_in(4))
    std::swap(order.end()[-1], order.end()[-2]);
  bool aligned = is_tidy || !one_in(3);
  Memory memory{dtype, sizes, Shape(sizes.size()), aligned ? 16 : between(0, 5), {}};
  i64 stride = !is_plain && one_in(8) ? between(2, 3) : 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    memory.strides[*axis] = stride;
    stride *= std::max<i64>(sizes[*axis], 1);
    stride = aligned ? ceil_div(stride, 16) * 16 : stride + between(0, 3);
  }
  memory.storage.resize(memory.offset + stride);
  for (i64& element : memory.storage)
    element = dtype == DType::boolean ? between(0, 1) : between(-small_bound, small_bound);
  program_.memory.push_back(memory);
  return static_cast<int>(program_.memory.size()) - 1;
}

/// Sizes for a tensor that a tile of `shape` mostly falls within.
Shape Generator::sizes_around(const Shape& shape) {
  Shape sizes = shape;
  for (i64& size : sizes)
    size = one_in(3) ? size * between(1, 2) : one_in(30) ? 0 : between(size / 2 + 1, 2 * size + 1);
  return sizes;
}

Variable Generator::any_index(i64 size) {
  i64 start = one_in(4) ? between(-size / 2 - 1, size / 2) : one_in(8) ? -size / 2 : 0;
  i64 step = one_in(2) ? 0 : choose<i64>({1, size / 4, size / 2, size});
  if (is_tame()) {
    start &= -8;
    step &= -8;
  }
  return map(
      {choose(counters_)}, DType::i64, 1e4, [=](const Tiles& t) { return t[0] * step + start; },
      [=](const std::vector<i64>& e) { return e[0] * step + start; });
}

Variables Generator::any_indices(const Shape& shape) {
  Variables index;
  for (i64 size : shape)
    index.push_back(any_index(size));
  return index;
}

Variable Generator::loaded(int memory, const Variables& index, const Shape& shape, i64 fill) {
  return define(
      program_.memory[memory].dtype, shape, small_bound,
      [=](Traced& state) {
        return load(state.views[memory][program_id(0)], traced_index(state, index), shape, fill);
      },
      [=](Evaluated& state) {
        return Array::generate(shape, [&](const Coordinates& at) {
          i64* element = window_element(state, memory, index, at);
          return element ? *element : fill;
        });
      });
}

Variable Generator::fresh_load(DType dtype, const Shape& shape, i64 fill) {
  Shape window = shape.empty() ? Shape{2} : shape;
  int memory = new_memory(dtype, sizes_around(window));
  return loaded(memory, any_indices(window), shape, fill);
}

void Generator::stored(int memory, const Variables& index, const Variable& x) {
  add({[=](Traced& state) {
         store(state.views[memory][program_id(0)], traced_index(state, index), state.values[x.id]);
       },
       [=](Evaluated& state) {
         for_each_position(x.shape, [&](const Coordinates& at) {
           if (i64* element = window_element(state, memory, index, at))
             *element = state.values[x.id][at];
         });
       }});
}

void Generator::add_in_order(const Variable& x) {
  const int sums = new_memory(x.dtype, sizes_around(x.shape));
  const Variables index = any_indices(x.shape);
  // Each run of the loop has a counter of its own.
  Variable run = constant(DType::i64, 0);
  for (const Variable& outer : std::span(counters_).subspan(1, counters_.size() - 2))
    run = map(
        {run, outer}, DType::i64, 1e4, [](const Tiles& t) { return t[0] * max_trips + t[1]; },
        [](const std::vector<i64>& e) { return e[0] * max_trips + e[1]; });
  const int counts = new_memory(DType::i32, {max_trips * max_trips}, /*is_plain=*/true);
  const i64 first = between(0, 1);
  std::ranges::fill(program_.memory[counts].storage, first);
  const Variable trip = counters_.back();
  add({[=](Traced& state) {
         ordered_add(state.views[sums][program_id(0)], traced_index(state, index),
                     state.values[x.id],
                     state.views[counts][program_id(0)].data() + state.values[run.id],
                     state.values[trip.id] + first);
       },
       [=](Evaluated& state) {
         const bool adds =
             (*state.element(counts, {state.program, state.values[run.id].elements[0]}))++ > 0;
         for_each_position(x.shape, [&](const Coordinates& at) {
           if (i64* element = window_element(state, sums, index, at))
             *element = (adds ? *element : 0) + state.values[x.id][at];
         });
       }});
}

void Generator::output(const Variable& x) {
  Shape window = x.shape.empty() ? Shape{1} : x.shape;
  bool whole = one_in(2);
  int memory = new_memory(x.dtype, whole ? window : sizes_around(window));
  stored(memory, whole ? Variables(window.size(), constant(DType::i64, 0)) : any_indices(window),
         x);
}

/// Accesses through one argument keep their order, though other threads may make them.
void Generator::store_and_reload(const Variable& x) {
  int memory = new_memory(x.dtype, sizes_around(x.shape));
  Variable value = small(x);
  if (one_in(2))
    value = small_as(binary(value, loaded(memory, any_indices(x.shape), x.shape, 0)), x.dtype);
  stored(memory, any_indices(x.shape), value);
  value = loaded(memory, any_indices(x.shape), x.shape, 1);
  if (one_in(2))
    stored(memory, any_indices(x.shape), value);
}

/// Another argument for the same tensor, or for all but its first few positions along an axis.
int Generator::overlapping_memory(int owner) {
  const Memory& whole = program_.memory[owner];
  Memory part{whole.dtype, whole.sizes, whole.strides, whole.offset, {}, owner};
  const i64 axis = between(1, std::ssize(part.sizes) - 1);
  const i64 skipped = one_in(2) ? 0 : between(0, std::max<i64>(part.sizes[axis] - 1, 0));
  part.sizes[axis] -= skipped;
  part.offset += skipped * part.strides[axis];
  program_.memory.push_back(part);
  return static_cast<int>(program_.memory.size()) - 1;
}

/// Accesses keep their order through two arguments too.
void Generator::update_through_overlap(const Variable& x) {
  int source = new_memory(x.dtype, sizes_around(x.shape)), target = overlapping_memory(source);
  if (one_in(4))
    std::swap(source, target);
  const Variables index = any_indices(x.shape);
  const Variable value = small_as(binary(loaded(source, index, x.shape, 0), x), x.dtype);
  stored(target, one_in(2) ? index : any_indices(x.shape), value);
  if (one_in(3))
    output(loaded(source, any_indices(x.shape), x.shape, 1));
}

/// A loop carries two views, which it shortens and exchanges. The evaluator holds each as the
/// number of its tensor and its first row.
void Generator::walk_views(const Shape& shape) {
  const DType dtype = any_dtype();
  const std::array ids = {program_.variables++, program_.variables++};
  for (const int id : ids) {
    const int memory = new_memory(dtype, sizes_around(shape));
    add({[=](Traced& state) { state.carried_views[id] = state.views[memory][program_id(0)]; },
         [=](Evaluated& state) { state.values[id] = {{2}, {memory, 0}}; }});
  }
  const auto read = [&] {
    return define(
        dtype, shape, small_bound,
        [=](Traced& state) {
          return load(state.carried_views[ids[0]], Index(shape.size(), 0), shape);
        },
        [=](Evaluated& state) {
          const std::vector<i64> view = state.values[ids[0]].elements;
          return Array::generate(shape, [&](Coordinates at) {
            at[0] += view[1];
            at.insert(at.begin(), state.program);
            const i64* element = state.element(static_cast<int>(view[0]), at);
            return element ? *element : 0;
          });
        });
  };
  const Variable total = copy(small_as(shaped(shape), dtype), small_bound);
  const i64 rows = between(0, shape[0]);
  const bool exchanges = one_in(2);
  counted_loop([&](const Variable&) {
    assign({total}, {small_as(binary(total, read()), dtype)});
    add({[=](Traced& state) {
           View& view = state.carried_views[ids[0]];
           view = view.slice(0, rows, view.rows());
           if (exchanges)
             std::swap(view, state.carried_views[ids[1]]);
         },
         [=](Evaluated& state) {
           state.values[ids[0]].elements[1] += rows;
           if (exchanges)
             std::swap(state.values[ids[0]], state.values[ids[1]]);
         }});
  });
  output(binary(total, read()));
}

/// A loop carries a tile of addresses, which it moves on after each access.
void Generator::walk_pointer(const Shape& shape) {
  const DType dtype = any_dtype();
  const i64 count = element_count(shape), step = choose<i64>({1, 4, count});
  const int memory = new_memory(dtype, {2 * count + max_trips * step}, true);
  const Variable offsets =
      copy(addresses(shape, true), static_cast<double>(2 * count + max_trips * step));
  visible_.pop_back();
  const int id = offsets.id;
  add({[=](Traced& state) {
         state.carried_pointers[id] = state.views[memory][program_id(0)].data() + state.values[id];
       },
       [](Evaluated&) {}});
  const auto element = [=](Evaluated& state, const Coordinates& at) {
    return state.element(memory, {state.program, state.values[id][at]});
  };
  counted_loop([&](const Variable&) {
    const Variable old = define(
        dtype, shape, small_bound, [=](Traced& state) { return load(state.carried_pointers[id]); },
        [=](Evaluated& state) {
          return Array::generate(shape, [&](const Coordinates& at) { return *element(state, at); });
        });
    const Variable next = small_as(binary(old, beside(shape)), dtype);
    add({[=](Traced& state) {
           store(state.carried_pointers[id], state.values[next.id]);
           state.carried_pointers[id] += broadcast(scalar<i32>(step), shape);
         },
         [=](Evaluated& state) {
           for_each_position(shape, [&](const Coordinates& at) {
             *element(state, at) = state.values[next.id][at];
           });
           for (i64& offset : state.values[id].elements)
             offset += step;
         }});
  });
}

/// Offsets below twice the tile's size. Some are runs, aligned or not, and some only look like
/// them.
Variable Generator::addresses(const Shape& shape, bool distinct) {
  i64 count = element_count(shape);
  auto bound = static_cast<double>(2 * count);
  if (!distinct && one_in(2))
    return map(
        {as(shaped(shape), DType::i32)}, DType::i32, bound,
        [=](const Tiles& t) { return t[0] & (2 * count - 1); },
        [=](const std::vector<i64>& e) { return e[0] & (2 * count - 1); });
  i64 shift = choose<i64>({0, 1, count / 4, count / 2, count});
  i64 scale = choose<i64>({1, 1, 3, 5});
  return map(
      {counting(shape)}, DType::i32, bound,
      [=](const Tiles& t) { return (scale == 1 ? t[0] : t[0] * scale % count) + shift; },
      [=](const std::vector<i64>& e) { return e[0] * scale % count + shift; });
}

Variable Generator::gathered(const Shape& shape) {
  DType dtype = any_dtype();
  Addressed access{new_memory(dtype, {2 * element_count(shape)}, true), addresses(shape, false),
                   mask(shape)};
  Variable other = small_as(beside(shape), dtype);
  return define(
      dtype, shape, small_bound,
      [=](Traced& state) {
        return load(access.pointer(state), state.values[access.mask.id], state.values[other.id]);
      },
      [=](Evaluated& state) {
        return Array::generate(shape, [&](const Coordinates& at) {
          i64* element = access.element(state, at);
          return element ? *element : state.values[other.id][at];
        });
      });
}

void Generator::scattered(const Variable& x) {
  Addressed access{new_memory(x.dtype, {2 * element_count(x.shape)}, true),
                   addresses(x.shape, true), mask(x.shape)};
  add({[=](Traced& state) {
         store(access.pointer(state), state.values[x.id], state.values[access.mask.id]);
       },
       [=](Evaluated& state) {
         for_each_position(x.shape, [&](const Coordinates& at) {
           if (i64* element = access.element(state, at))
             *element = state.values[x.id][at];
         });
       }});
}

void Generator::atomic(const Variable& source) {
  struct Update {
    Tile (*traced)(const Pointer&, const Operand&, const Operand&, MemoryOrder);
    i64 (*exact)(i64 old, i64 value);
    bool commutes = true;
  };
  std::vector<Update> updates = {
      {atomic_add, [](i64 old, i64 value) { return old + value; }},
      {atomic_min, [](i64 old, i64 value) { return std::min(old, value); }},
      {atomic_max, [](i64 old, i64 value) { return std::max(old, value); }},
      {atomic_and, [](i64 old, i64 value) { return old & value; }},
      {atomic_or, [](i64 old, i64 value) { return old | value; }},
      {atomic_xor, [](i64 old, i64 value) { return old ^ value; }},
      {atomic_exchange, [](i64, i64 value) { return value; }, false},
      {[](const Pointer& p, const Operand& value, const Operand& mask, MemoryOrder order) {
         return atomic_cas(p, 1, value, mask, order);
       },
       [](i64 old, i64 value) { return old == 1 ? value : old; }, false},
      {[](const Pointer& p, const Operand&, const Operand& mask, MemoryOrder order) {
         return load_volatile(p, mask, order);
       },
       [](i64 old, i64) { return old; }},
  };
  auto dtype = choose<DType>(
      {DType::i32, DType::i32, DType::i64, DType::i64, DType::f32, DType::f16, DType::bf16});
  Update update = is_floating(dtype) ? updates[between(0, 2)] : choose(updates);
  const auto order = static_cast<MemoryOrder>(one_in(2) ? 0 : between(1, 4));
  // Where addresses collide, the old values depend on the order, and sums outgrow 16 bits.
  bool distinct = !update.commutes || size_of(dtype) == 2 || one_in(2);
  Variable x = small_as(source, dtype);
  Addressed access{new_memory(dtype, {2 * element_count(x.shape)}, true),
                   addresses(x.shape, distinct), mask(x.shape)};
  define(
      dtype, x.shape, small_bound * (1 + max_trips * max_trips),
      [=](Traced& state) {
        return update.traced(access.pointer(state), state.values[x.id],
                             state.values[access.mask.id], order);
      },
      [=](Evaluated& state) {
        return Array::generate(x.shape, [&](const Coordinates& at) {
          i64* element = access.element(state, at);
          return element ? std::exchange(*element, update.exact(*element, state.values[x.id][at]))
                         : 0;
        });
      });
  if (!distinct)
    visible_.pop_back();
}

} // namespace serra::fuzz
