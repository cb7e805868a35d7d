// Loops, branches and exits.

#include "tests/fuzz/generator.h"

namespace serra::fuzz {

Block Generator::nested(const std::function<void()>& generate) {
  Block inner;
  Block* outer = std::exchange(block_, &inner);
  Variables visible = visible_;
  Variables counters = counters_;
  ++depth_;
  generate();
  --depth_;
  visible_ = visible;
  counters_ = counters;
  block_ = outer;
  return inner;
}

Variable Generator::copy(const Variable& x, double bound) {
  return map(
      {x}, x.dtype, bound, [](const Tiles& t) { return t[0]; },
      [](const std::vector<i64>& e) { return e[0]; });
}

/// New variables for a body to change. Some have one type, so that they can trade places.
Variables Generator::carried() {
  Variables variables = {copy(small(any_tile()), small_bound)};
  while (variables.size() < 3 && one_in(2)) {
    Variable first = variables.front();
    Variable start = one_in(2) ? small_as(shaped(first.shape), first.dtype) : small(any_variable());
    variables.push_back(copy(start, small_bound));
  }
  return variables;
}

void Generator::assign(const Variables& targets, const Variables& sources) {
  auto at_once = [=](auto& state) {
    decltype(state.values) next;
    for (const Variable& source : sources)
      next.push_back(state.values[source.id]);
    for (std::size_t i = 0; i < targets.size(); ++i)
      state.values[targets[i].id] = next[i];
  };
  add({at_once, at_once});
}

void Generator::update(const Variables& targets) {
  for (i64 remaining = between(0, 2); remaining > 0; --remaining)
    statement();
  Variables sources;
  for (const Variable& target : targets) {
    Variable other = choose(targets);
    if (other.shape == target.shape && other.dtype == target.dtype && one_in(3))
      sources.push_back(other.shape.size() == 2 && other.shape[0] == other.shape[1] && one_in(2)
                            ? transposed(other)
                            : other);
    else
      sources.push_back(small_as(binary(target, beside(target.shape)), target.dtype));
  }
  if (one_in(3))
    output(choose(targets));
  assign(targets, sources);
}

/// The number of trips differs between programs, and may be 0.
void Generator::counted_loop(const std::function<void(const Variable&)>& body) {
  i64 trips = between(one_in(4) ? 0 : 2, max_trips);
  int id = program_.variables++;
  Block inside = nested([&] {
    counters_.push_back(visible_.emplace_back(Variable{id, DType::i64, {}, max_trips}));
    body(Variable(counters_.back()));
  });
  bool as_while = one_in(4);
  // Half of the ranges count by another step, and some of those end at an end of the integers.
  const i64 step = one_in(2) ? 1 : choose<i64>({-1, 3, -64, i64{1} << 60, -(i64{1} << 60)});
  const i64 edge = step > 0 ? std::numeric_limits<i64>::max() : std::numeric_limits<i64>::min();
  const i64 short_by = step > 0 ? step - 1 : step + 1;
  const i64 first = one_in(2) || step == 1 ? 0 : edge - (trips * step - short_by * (trips > 0));
  const bool is_traced = one_in(2);
  add({[=](Traced& state) {
         Tile end = trips - program_id(0);
         auto trip = [&](const Tile& counter) {
           state.values[id] = counter;
           inside.trace(state);
         };
         if (as_while) {
           Tile counter = scalar<i64>(0);
           return while_([&] { return counter < end; },
                         [&] { trip(std::exchange(counter, counter + 1)); });
         }
         if (step == 1) {
           for (Tile counter : range(end))
             trip(counter);
           return;
         }
         const Tile last = select(end > 0, first + (end * step - short_by), first);
         const Tile unknown = step * num_programs(1) + (num_programs(2) - 1);
         for (Tile counter : range(first, last, is_traced ? Operand(unknown) : Operand(step)))
           trip((counter - first) / step);
       },
       [=](Evaluated& state) {
         for (i64 counter = 0; counter < trips - state.program; ++counter) {
           state.values[id] = {{}, {counter}};
           inside.evaluate(state);
         }
       }});
}

void Generator::loop() {
  Variables variables = carried();
  counted_loop([&](const Variable&) { update(variables); });
  visible_.insert(visible_.end(), variables.rbegin(), variables.rend());
}

/// Its condition does work too, some of it only if the loop goes on, and copies variables.
void Generator::while_loop() {
  Variables variables = carried();
  variables.push_back(copy(variables.front(), small_bound));
  const Variable counter = copy(constant(DType::i64, 0), max_trips);
  const i64 trips = between(0, max_trips);
  Variable more;
  Block head = nested([&] {
    if (one_in(3))
      update(variables);
    more = map(
        {counter, counters_.front()}, DType::boolean, 1,
        [=](const Tiles& t) { return t[0] + t[1] < trips; },
        [=](const std::vector<i64>& e) { return e[0] + e[1] < trips; });
    if (!one_in(4))
      branch_on(more, nested([&] { update(variables); }), {});
    if (one_in(2))
      assign({variables.back()}, {variables.front()});
  });
  Block body = nested([&] {
    counters_.push_back(counter);
    output(variables.front());
    output(variables.back());
    update(variables);
    assign({counter}, {map(
                          {counter}, DType::i64, max_trips, [](const Tiles& t) { return t[0] + 1; },
                          [](const std::vector<i64>& e) { return e[0] + 1; })});
  });
  add({[=](Traced& state) {
         while_(
             [&] {
               head.trace(state);
               return state.values[more.id];
             },
             [&] { body.trace(state); });
       },
       [=](Evaluated& state) {
         for (head.evaluate(state); !state.exited && state.values[more.id].elements[0];
              head.evaluate(state))
           body.evaluate(state);
       }});
  visible_.insert(visible_.end(), variables.rbegin(), variables.rend());
}

/// Accumulates products of loads, which a GPU pipelines and a CPU sums in place.
Variable Generator::with_vector(const Variable& x) {
  Shape shape = x.shape;
  shape[one_in(3) ? 1 : 0] = 1;
  const Variable vector = fresh_load(x.dtype, {element_count(shape)}, one_in(10) ? 1 : 0);
  return binary(small(x), reshaped(vector, shape));
}

void Generator::product_loop() {
  DType dtype = product_dtype();
  i64 rows = product_size({});
  i64 depth = product_size({rows});
  Shape shape = {rows, product_size({rows, depth})};
  std::optional<Variable> kept;
  if (one_in(3))
    kept = factor(dtype, {rows, depth});
  auto most = static_cast<double>(small_bound + max_trips * depth * small_bound * small_bound);
  Variable total =
      copy(small_as(shaped(shape), is_floating(dtype) ? DType::f32 : DType::i32), most);
  counted_loop([&](const Variable&) {
    Variable lhs = kept ? *kept : factor(dtype, {rows, depth});
    Variable next = product(lhs, factor(dtype, {depth, shape[1]}), total);
    if (one_in(6))
      output(total);
    if (one_in(8))
      next = small_as(with_vector(next), total.dtype);
    assign({total}, {next});
  });
  visible_.push_back(total);
}

/// Each trip's first products make the left operand of its last, as in both passes of attention.
void Generator::attention_loop() {
  const DType dtype = product_dtype(), sums = is_floating(dtype) ? DType::f32 : DType::i32;
  const i64 rows = product_size({}), width = product_size({rows});
  const i64 keys = product_size({rows, width});
  const Variable queries = factor(dtype, {rows, width});
  const double most =
      small_bound + max_trips * static_cast<double>(keys) * small_bound * small_bound;
  const Variable total = copy(small_as(shaped({rows, width}), sums), most);
  const Variable peak = copy(small_as(shaped({rows, 1}), sums), small_bound);
  counted_loop([&](const Variable&) {
    const Variable k = factor(dtype, {keys, width});
    Variable scores = product(queries, transposed(k), std::nullopt);
    if (one_in(3))
      scores = binary(small(scores), small(product(queries, factor(dtype, {width, keys}), {})));
    if (one_in(2)) {
      const Variable next = small_as(binary(peak, small(reduced(small(scores), 1, true))), sums);
      scores = binary(small(scores), next);
      assign({peak}, {next});
    }
    while (one_in(3))
      scores = with_vector(small_as(scores, sums));
    while (one_in(4))
      scores = selection(scores);
    const Variable weights = as(small_as(scores, sums), dtype);
    const Variable faded = one_in(2) ? small_as(binary(small(total), peak), sums) : total;
    assign({total}, {product(weights, one_in(3) ? k : factor(dtype, {keys, width}), faded)});
    if (one_in(4))
      add_in_order(one_in(2) ? product(transposed(weights), queries, {})
                             : transposed(product(transposed(queries), weights, {})));
  });
  visible_.insert(visible_.end(), {peak, total});
}

void Generator::loops_of_products() {
  for (i64 remaining = between(1, 2); remaining > 0; --remaining) {
    if (one_in(6))
      early_exit();
    const auto one = [&] {
      one_in(3) ? product_loop() : attention_loop();
      output(Variable(visible_.back()));
    };
    if (one_in(6))
      counted_loop([&](const Variable&) { one(); });
    else if (one_in(6))
      branch_on(mask({}), nested(one), {});
    else
      one();
  }
}

void Generator::branch() {
  Variables variables = carried();
  Variable condition = mask({});
  Block then = nested([&] { update(variables); });
  Block otherwise = one_in(2) ? nested([&] { update(variables); }) : Block();
  branch_on(condition, then, otherwise);
  visible_.insert(visible_.end(), variables.rbegin(), variables.rend());
}

void Generator::branch_on(const Variable& condition, const Block& then, const Block& otherwise) {
  add({[=](Traced& state) {
         if_(
             state.values[condition.id], [&] { then.trace(state); },
             [&] { otherwise.trace(state); });
       },
       [=](Evaluated& state) {
         (state.values[condition.id].elements[0] ? then : otherwise).evaluate(state);
       }});
}

void Generator::early_exit() {
  int id = choose(counters_).id;
  i64 at = between(1, 2);
  add({[=](Traced& state) { exit_if(state.values[id] == at); },
       [=](Evaluated& state) { state.exited = state.values[id].elements[0] == at; }});
}

} // namespace serra::fuzz
