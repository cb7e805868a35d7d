// Builds a random program. Each method adds steps, with the kernel's form and the reference's side
// by side.
#pragma once

#include "tests/fuzz/program.h"

#include <random>
#include <utility>

namespace serra::fuzz {

struct Variable {
  int id;
  DType dtype;
  Shape shape;
  double bound; ///< On the magnitude of every element.
};
using Variables = std::vector<Variable>;
using Arrays = std::vector<Array>;

class Generator {
public:
  Generator(std::uint64_t seed, bool of_products) : random_(seed), of_products_(of_products) {}

  Program run();

private:
  /// The bound of what is loaded, and of what `small` gives.
  static constexpr int small_bound = 6;

  // generator.cpp: choices, and the means to define a variable.
  i64 between(i64 low, i64 high);
  bool one_in(int n) { return between(1, n) == 1; }
  template <class T>
  T choose(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }
  /// Whether to make the choice that suits TMA and warpgroups.
  bool is_tame() { return of_products_ && !one_in(30); }
  DType any_dtype();
  i64 any_size() { return choose(sizes_); }
  Shape any_shape();
  bool is_affordable(const Shape& shape) const;
  /// The largest magnitude up to which `dtype` holds every integer.
  static double capacity(DType dtype);

  void add(Step step) { block_->steps.push_back(std::move(step)); }
  Variable define(DType dtype, const Shape& shape, double bound,
                  const std::function<Tile(Traced&)>& trace,
                  const std::function<Array(Evaluated&)>& evaluate);
  Variable derive(const Variables& inputs, DType dtype, const Shape& shape, double bound,
                  const std::function<Tile(const Tiles&)>& trace,
                  const std::function<i64(const Arrays&, const Coordinates&)>& element);
  /// Broadcasts its inputs, and wraps integer results.
  Variable map(const Variables& inputs, DType dtype, double bound,
               const std::function<Tile(const Tiles&)>& trace,
               const std::function<i64(const std::vector<i64>&)>& element);

  /// A recent variable, more likely than an old one.
  Variable any_variable();
  Variable any_tile();
  /// A variable of this shape, made from another if need be.
  Variable shaped(const Shape& shape);
  /// One that broadcasts to this shape.
  Variable beside(const Shape& shape);
  void statement();

  // arithmetic.cpp
  Variable constant(DType dtype, i64 value);
  Variable small(const Variable& x);
  Variable as(const Variable& x, DType dtype);
  Variable small_as(const Variable& x, DType dtype) { return as(small(x), dtype); }
  Variable mask(const Shape& shape);
  Variable binary(Variable a, Variable b);
  Variable integer_binary(const Variable& a, const Variable& b);
  Variable unary(const Variable& x);
  Variable transcendental(const Variable& x);
  Variable selection(const Variable& a);

  // floats.cpp
  class FloatExpression;
  void float_expression();

  // structure.cpp
  Variable counting(const Shape& shape);
  Variable reshaped(const Variable& x, const Shape& shape);
  Variable broadcasted(const Variable& x, const Shape& shape);
  Variable transposed(const Variable& x);
  Variable reduced(Variable x, int axis, bool keep);
  Variable scanned(Variable x);
  Variable factor(DType dtype, const Shape& shape);
  Variable product(const Variable& a, const Variable& b, const std::optional<Variable>& addend);
  DType product_dtype();
  /// Most often large enough for tensor cores, and affordable beside each of the given sizes.
  i64 product_size(const Shape& beside);
  void chained_products();

  // rearrange.cpp
  Variable moved(const Variable& x, const Shape& shape,
                 const std::function<Tile(const Tile&)>& trace,
                 const std::function<void(Coordinates&)>& to_source);
  Variable joined(const Variable& x, int axis);
  Variable ordered(const Variable& x, int axis);
  Variable rearranged(const Variable& x, int axis);

  // ports.cpp
  Variable in_other_type(const Variable& x);
  Variable product_in_other_type();
  struct Strided;
  Strided strided(DType dtype, const Shape& shape, bool is_written);
  Variable strided_load(const Strided& access, i64 fill);
  void strided_accesses(const Variable& x);
  void pointer_product_loop();

  // memory.cpp
  int new_memory(DType dtype, Shape sizes, bool is_plain = false);
  Shape sizes_around(const Shape& shape);
  Variable any_index(i64 size);
  Variables any_indices(const Shape& shape);
  Variable loaded(int memory, const Variables& index, const Shape& shape, i64 fill);
  Variable fresh_load(DType dtype, const Shape& shape, i64 fill);
  void stored(int memory, const Variables& index, const Variable& x);
  void output(const Variable& x);
  /// An `ordered_add` for each trip of the loop around it.
  void add_in_order(const Variable& x);
  void store_and_reload(const Variable& x);
  int overlapping_memory(int owner);
  void update_through_overlap(const Variable& x);
  void walk_views(const Shape& shape);
  void walk_pointer(const Shape& shape);
  Variable addresses(const Shape& shape, bool distinct);
  Variable gathered(const Shape& shape);
  void scattered(const Variable& x);
  void atomic(const Variable& source);

  // control.cpp
  Block nested(const std::function<void()>& generate);
  Variable copy(const Variable& x, double bound);
  Variables carried();
  void assign(const Variables& targets, const Variables& sources);
  void update(const Variables& targets);
  void counted_loop(const std::function<void(const Variable&)>& body);
  void loop();
  void while_loop();
  /// `x` with a loaded row or column, as a bias is.
  Variable with_vector(const Variable& x);
  void product_loop();
  void attention_loop();
  void loops_of_products();
  void branch();
  void branch_on(const Variable& condition, const Block& then, const Block& otherwise);
  void early_exit();

  std::mt19937_64 random_;
  bool of_products_;
  Program program_;
  Block* block_ = &program_.body;
  Variables visible_;
  Variables counters_; ///< The program's number, and the counters of the loops around here.
  std::vector<i64> sizes_;
  int depth_ = 0;
};

/// The most trips that a generated loop makes.
constexpr int max_trips = 4;

} // namespace serra::fuzz
