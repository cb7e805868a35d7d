#include "tests/fuzz/generator.h"

#include <algorithm>

namespace serra::fuzz {

Program Program::generate(std::uint64_t seed, bool of_products) {
  return Generator(seed, of_products).run();
}

Program Generator::run() {
  program_.programs = between(1, 3);
  program_.options = {1 << between(0, 3), static_cast<int>(between(1, 4)), one_in(2)};
  if (is_tame())
    program_.options = {8, static_cast<int>(between(2, 4))};
  // A few sizes that recur make shapes meet.
  sizes_ = {i64(1) << between(0, 3), i64(1) << between(2, 5), i64(1) << between(4, 6)};
  counters_.push_back(define(
      DType::i64, {}, 3, [](Traced&) { return program_id(0); },
      [](Evaluated& state) { return Array{{}, {state.program}}; }));
  DType dtype = any_dtype();
  fresh_load(dtype, any_shape(), 0);
  if (of_products_)
    loops_of_products();
  for (i64 remaining = of_products_ ? between(0, 1) : between(2, 6); remaining > 0; --remaining) {
    statement();
    if (one_in(4))
      output(Variable(visible_.back()));
  }
  output(Variable(visible_.back()));
  return std::move(program_);
}

i64 Generator::between(i64 low, i64 high) {
  return low + static_cast<i64>(random_() % (high - low + 1));
}

DType Generator::any_dtype() {
  return one_in(4) ? DType::f32 : static_cast<DType>(between(0, static_cast<int>(DType::f32)));
}

/// Many elements for each thread cost compile time and find nothing new.
bool Generator::is_affordable(const Shape& shape) const {
  return element_count(shape) <= 512 * program_.options.warps;
}

Shape Generator::any_shape() {
  while (true) {
    Shape shape(choose<int>({1, 2, 2, 2, 3}));
    for (i64& size : shape)
      size = shape.size() == 1 && one_in(2) ? 1 << between(0, 10) : any_size();
    if (is_affordable(shape))
      return shape;
  }
}

double Generator::capacity(DType dtype) {
  if (!is_floating(dtype))
    return Literal::highest(dtype).real();
  return dtype == DType::f32 ? 1 << 24 : dtype == DType::f16 ? 2048 : 256;
}

Variable Generator::define(DType dtype, const Shape& shape, double bound,
                           const std::function<Tile(Traced&)>& trace,
                           const std::function<Array(Evaluated&)>& evaluate) {
  if (is_floating(dtype) && bound > capacity(dtype))
    throw std::logic_error("the generator made a float that may round");
  int id = program_.variables++;
  add({[=](Traced& state) {
         state.values[id] = trace(state);
         if (state.values[id].dtype() != dtype || state.values[id].shape() != shape)
           throw std::logic_error("the DSL gave an unexpected " + to_string(state.values[id]));
       },
       [=](Evaluated& state) { state.values[id] = evaluate(state); }});
  double most = capacity(dtype) + (is_integer(dtype) ? 1 : 0);
  return visible_.emplace_back(Variable{id, dtype, shape, std::min(bound, most)});
}

Variable Generator::derive(const Variables& inputs, DType dtype, const Shape& shape, double bound,
                           const std::function<Tile(const Tiles&)>& trace,
                           const std::function<i64(const Arrays&, const Coordinates&)>& element) {
  auto gather = [inputs](const auto& values) {
    std::decay_t<decltype(values)> picked;
    for (const Variable& input : inputs)
      picked.push_back(values[input.id]);
    return picked;
  };
  return define(
      dtype, shape, bound, [=](Traced& state) { return trace(gather(state.values)); },
      [=](Evaluated& state) {
        Arrays arrays = gather(state.values);
        return Array::generate(shape, [&](const Coordinates& at) {
          return convert(element(arrays, at), false, dtype);
        });
      });
}

Variable Generator::map(const Variables& inputs, DType dtype, double bound,
                        const std::function<Tile(const Tiles&)>& trace,
                        const std::function<i64(const std::vector<i64>&)>& element) {
  Shape shape;
  for (const Variable& input : inputs) {
    if (shape.size() < input.shape.size())
      shape.insert(shape.begin(), input.shape.size() - shape.size(), 1);
    std::transform(input.shape.rbegin(), input.shape.rend(), shape.rbegin(), shape.rbegin(),
                   [](i64 a, i64 b) { return std::max(a, b); });
  }
  return derive(inputs, dtype, shape, bound, trace,
                [=](const Arrays& arrays, const Coordinates& at) {
                  std::vector<i64> elements;
                  for (const Array& array : arrays)
                    elements.push_back(array[at]);
                  return element(elements);
                });
}

Variable Generator::any_variable() {
  i64 last = std::ssize(visible_) - 1;
  return visible_[one_in(2) ? last : between(0, last)];
}

Variable Generator::any_tile() {
  while (true)
    if (Variable x = any_variable(); !x.shape.empty())
      return x;
}

Variable Generator::shaped(const Shape& shape) {
  for (int attempt = 0; attempt < 4; ++attempt)
    if (Variable x = any_variable(); x.shape == shape)
      return x;
  if (one_in(3)) {
    DType dtype = any_dtype();
    return fresh_load(dtype, shape, between(0, 1));
  }
  Variable x = any_tile();
  while (element_count(x.shape) > element_count(shape)) {
    int axis = static_cast<int>(between(0, std::ssize(x.shape) - 1));
    x = x.shape[axis] > 1 ? reduced(x, axis, true) : x;
  }
  // Spread the elements over the axes in a random way, and repeat them along the rest.
  Shape part = shape;
  while (element_count(part) > element_count(x.shape)) {
    i64& size = part[between(0, std::ssize(part) - 1)];
    if (element_count(part) / size >= element_count(x.shape))
      size = 1;
    else if (size > 1 && one_in(20))
      return counting(shape);
  }
  return broadcasted(reshaped(x, part), shape);
}

Variable Generator::beside(const Shape& shape) {
  Shape part = shape;
  if (one_in(2))
    for (i64& size : part)
      size = one_in(2) ? 1 : size;
  while (!part.empty() && part.front() == 1 && one_in(2))
    part.erase(part.begin());
  return shaped(part);
}

void Generator::statement() {
  Variable x = one_in(8) ? any_variable() : any_tile();
  Variable tile = x.shape.empty() ? any_tile() : x;
  int axis = static_cast<int>(between(0, std::ssize(tile.shape) - 1));
  std::vector<std::function<void()>> kinds = {
      [&] { binary(x, beside(x.shape)); },
      [&] { binary(beside(x.shape), x); },
      [&] { integer_binary(x, beside(x.shape)); },
      [&] { unary(x); },
      [&] { transcendental(x); },
      [&] { selection(x); },
      [&] { as(x, any_dtype()); },
      [&] { shaped(any_shape()); },
      [&] { transposed(tile); },
      [&] { reduced(tile, axis, one_in(2)); },
      [&] { binary(tile, reduced(tile, axis, true)); },
      [&] { scanned(tile); },
      [&] { chained_products(); },
      [&] { chained_products(); },
      [&] { rearranged(tile, axis); },
      [&] { rearranged(tile, axis); },
      [&] { rearranged(tile, axis); },
      [&] { in_other_type(x); },
      [&] { in_other_type(x); },
      [&] { product_in_other_type(); },
      [&] { strided_accesses(tile); },
      [&] { strided_accesses(tile); },
      [&] { gathered(x.shape); },
      [&] { scattered(x); },
      [&] { atomic(x); },
      [&] { store_and_reload(tile); },
      [&] { update_through_overlap(tile); },
      [&] { float_expression(); },
      [&] { float_expression(); },
      [&] { float_expression(); },
  };
  if (depth_ < 2)
    kinds.insert(kinds.end(),
                 {[&] { loop(); }, [&] { loop(); }, [&] { product_loop(); }, [&] { branch(); },
                  [&] { while_loop(); }, [&] { pointer_product_loop(); },
                  [&] { walk_views(tile.shape); }, [&] { walk_pointer(tile.shape); }});
  choose(kinds)();
  if (one_in(40))
    early_exit();
}

} // namespace serra::fuzz
