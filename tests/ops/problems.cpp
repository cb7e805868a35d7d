// An operator is described only by the terms that it adds up. Gradients follow from the terms by
// the chain rule, so they owe nothing to the formulas that the kernels use.

#include "tests/ops/problems.h"

#include <cmath>
#include <numeric>

namespace serra::test {
namespace {

struct Input {
  Values values, gradient;
};

/// One element of an input.
struct At {
  Input& input;
  i64 index;
};

Lengths products(Lengths a, const Lengths& b) {
  std::ranges::transform(a, b, a.begin(), std::multiplies());
  return a;
}

class Builder : public Sizes {
public:
  Builder(const std::string& op, const Sizes& sizes) : Sizes(sizes), problem_{op} {}

  i64 batch() const { return std::ssize(lengths); }
  Lengths squares() const { return products(lengths, lengths); }
  i64 live(i64 length) const { return std::min(length, bound); }

  void set(const std::string& name, Argument value) { problem_.arguments[name] = std::move(value); }
  Input& random(const std::string& name, const Dims& shape, double scale = 1) {
    scale *= is_floating(dtype) ? 1 : 1e9;
    Tensor tensor = random_tensor(host_, dtype, shape, inputs_.size() + 1, -scale, scale);
    set(name, tensor);
    return inputs_[name] = {download(tensor), Values(tensor.numel())};
  }
  /// Sets offsets, and gives them.
  Lengths divide(const std::string& name, const Lengths& sizes) {
    set(name, offsets_of(host_, sizes, offsets));
    Lengths starts(sizes.size() + 1);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    return starts;
  }
  void list(const std::string& name, const Lengths& sizes) {
    set(name, upload(host_, offsets, Values(sizes.begin(), sizes.end())));
  }
  Lengths divide_and_list(const std::string& name, const Lengths& sizes) {
    list(name + "_lengths", sizes);
    return divide(name + "_offsets", sizes);
  }

  Values& output(const Dims& shape, double fill = 0) {
    problem_.upstream = random_tensor(host_, dtype, shape, 99, -2, 2);
    upstream_ = download(problem_.upstream);
    return out_ = Values(upstream_.size(), fill);
  }
  void expect_offsets(const Lengths& sizes) {
    problem_.expected["out.1"] = download(offsets_of(host_, sizes));
  }
  void add(i64 to, At x, double factor = 1) {
    out_[to] += x.input.values[x.index] * factor;
    x.input.gradient[x.index] += upstream_[to] * factor;
  }
  void move(i64 to, At x) {
    out_[to] = 0;
    add(to, x);
  }
  void add_product(i64 to, At x, At y) {
    add(to, x, y.input.values[y.index]);
    y.input.gradient[y.index] += upstream_[to] * x.input.values[x.index];
  }
  /// Over `count` elements that lie `step` apart.
  void softmax(Input& x, i64 first, i64 count, i64 step) {
    i64 end = first + count * step;
    double sum = 0;
    for (i64 i = first; i < end; i += step)
      sum += std::exp(x.values[i]);
    for (i64 i = first; i < end; i += step)
      out_[i] = std::exp(x.values[i]) / sum;
    for (i64 i = first; i < end; i += step)
      for (i64 j = first; j < end; j += step)
        x.gradient[j] += upstream_[i] * out_[i] * ((i == j) - out_[j]);
  }

  Problem finish() {
    const Operator& op = find_operator(problem_.op);
    const std::map<std::string, Argument> scalars{{"N", bound},
                                                  {"max_seq_len", bound},
                                                  {"max_length", bound},
                                                  {"transpose", transpose},
                                                  {"allow_tf32", allow_tf32}};
    for (const auto& [name, value] : scalars)
      if (op.schema.find(name))
        set(name, value);
    problem_.expected["out.0"] = out_;
    for (const std::string& name : op.differentiable)
      problem_.expected[name] = inputs_.at(name).gradient;
    return problem_;
  }

private:
  Stream host_;
  Problem problem_;
  std::map<std::string, Input> inputs_;
  Values out_, upstream_;
};

template <class Body>
void for_each(i64 rows, i64 columns, Body body) {
  for (i64 i = 0; i < rows; ++i)
    for (i64 j = 0; j < columns; ++j)
      body(i, j);
}

/// Calls `body(b, i, j)` for each of the first `rows` rows of each segment and each of `columns`.
template <class Body>
void for_rows(const Builder& p, i64 rows, i64 columns, Body body) {
  for (i64 b = 0; b < p.batch(); ++b)
    for_each(std::min(p.lengths[b], rows), columns, [&](i64 i, i64 j) { body(b, i, j); });
}

/// Calls `body(b, i, j, element)` for what takes part of blocks with these sizes.
template <class Body>
void for_blocks(const Builder& p, const Lengths& rows, const Lengths& columns, Body body) {
  for (i64 b = 0, first = 0; b < p.batch(); first += rows[b] * columns[b], ++b)
    for_each(p.live(rows[b]), p.live(columns[b]),
             [&](i64 i, i64 j) { body(b, i, j, first + i * columns[b] + j); });
}

void jagged_dense_bmm(Builder& p) {
  i64 D = p.width, T = p.other_width;
  Lengths at = p.divide("x_offsets", p.lengths);
  Input &x = p.random("x", {at.back() + p.spare, D}), &y = p.random("y", {p.batch(), D, T});
  p.output({at.back() + p.spare, T});
  for_rows(p, p.bound, T, [&](i64 b, i64 i, i64 t) {
    for (i64 d = 0; d < D; ++d)
      p.add_product((at[b] + i) * T + t, {x, (at[b] + i) * D + d}, {y, (b * D + d) * T + t});
  });
}

void jagged_jagged_bmm(Builder& p) {
  i64 D = p.width, T = p.other_width, S = total(p.lengths) + p.spare;
  Lengths at = p.divide("x_offsets", p.lengths);
  Input &x = p.random("x", {S, D}), &y = p.random("y", {S, T});
  p.output({p.batch(), D, T});
  for_rows(p, p.bound, D, [&](i64 b, i64 i, i64 d) {
    for (i64 t = 0; t < T; ++t)
      p.add_product((b * D + d) * T + t, {x, (at[b] + i) * D + d}, {y, (at[b] + i) * T + t});
  });
}

void array_jagged_bmm(Builder& p) {
  i64 D = p.width, S = total(p.lengths) + p.spare;
  Lengths at = p.divide_and_list("y", p.lengths);
  p.divide_and_list("z", p.lengths);
  Input& x = p.random("x", {p.divide_and_list("x", p.squares()).back() + p.spare});
  Input& y = p.random("y", {S, D});
  p.output({S, D});
  for_blocks(p, p.lengths, p.lengths, [&](i64 b, i64 i, i64 j, i64 element) {
    for (i64 d = 0; d < D; ++d)
      p.add_product((at[b] + i) * D + d, {x, element}, {y, (at[b] + j) * D + d});
  });
}

void block_bmm(Builder& p) {
  i64 D = p.width;
  Lengths keys(p.lengths.rbegin(), p.lengths.rend());
  Lengths x_at = p.divide_and_list("x", p.lengths), y_at = p.divide_and_list("y", keys);
  Input &x = p.random("x", {x_at.back() + p.spare, D}), &y = p.random("y", {y_at.back(), D});
  p.output({p.divide_and_list("z", products(p.lengths, keys)).back() + p.spare});
  for_blocks(p, p.lengths, keys, [&](i64 b, i64 i, i64 j, i64 element) {
    for (i64 d = 0; d < D; ++d)
      p.add_product(element, {x, (x_at[b] + i) * D + d}, {y, (y_at[b] + j) * D + d});
  });
}

void cat(Builder& p) {
  Lengths at = p.divide("a_offsets", p.lengths), longer = p.lengths;
  Input &heads = p.random("a", {p.batch()}), &tails = p.random("b", {at.back() + p.spare});
  p.output({at.back() + p.spare + p.batch()});
  for (i64 b = 0; b < p.batch(); ++longer[b++])
    p.add(at[b] + b, {heads, b});
  for_rows(p, p.bound, 1, [&](i64 b, i64 i, i64) { p.add(at[b] + b + 1 + i, {tails, at[b] + i}); });
  p.expect_offsets(longer);
}

void subtraction(Builder& p) {
  Lengths at = p.divide("offsets_a", p.lengths), sides = p.lengths;
  for (i64& side : sides)
    side -= side > 0;
  Input& a = p.random("a", {at.back() + p.spare});
  p.output({p.divide("offsets_b", products(sides, sides)).back() + p.spare});
  for_blocks(p, sides, sides, [&](i64 b, i64 i, i64 j, i64 element) {
    p.add(element, {a, at[b] + i});
    p.add(element, {a, at[b] + j + 1}, -1);
  });
}

void pad_blocks(Builder& p) {
  Input& x = p.random("values", {p.divide("offsets", p.squares()).back() + p.spare});
  double padding = is_floating(p.dtype) ? -INFINITY : -16777217.0;
  p.set("padding_value", padding);
  p.output({p.batch(), p.bound, p.bound}, padding);
  for_blocks(p, p.lengths, p.lengths, [&](i64 b, i64 i, i64 j, i64 element) {
    p.move((b * p.bound + i) * p.bound + j, {x, element});
  });
}

void mul(Builder& p) {
  i64 Q = p.divide("x_offsets", p.squares()).back() + p.spare, stride = p.bound + 2;
  p.list("x_seq_lengths", p.lengths);
  Input &x = p.random("x", {Q}), &y = p.random("y", {p.bound, stride});
  p.output({Q});
  for_blocks(p, p.lengths, p.lengths, [&](i64, i64 i, i64 j, i64 element) {
    p.add_product(element, {x, element}, {y, i * stride + j});
  });
}

void add(Builder& p) {
  i64 D = p.width, R = p.bound + 2, S = total(p.lengths) + p.spare;
  Lengths at = p.divide("x_offsets", p.lengths);
  Input &x = p.random("x", {S, D}), &y = p.random("y", {p.batch(), R, D});
  p.output({S, D});
  for_rows(p, S, D, [&](i64 b, i64 i, i64 d) {
    p.add((at[b] + i) * D + d, {x, (at[b] + i) * D + d});
    if (i < R)
      p.add((at[b] + i) * D + d, {y, (b * R + i) * D + d});
  });
}

void softmax(Builder& p) {
  Lengths at = p.divide("x_offsets", p.lengths);
  Input& x = p.random("x", {at.back() + p.spare, p.width}, 3);
  p.output({at.back() + p.spare, p.width});
  for_each(p.batch(), p.width,
           [&](i64 b, i64 d) { p.softmax(x, at[b] * p.width + d, p.live(p.lengths[b]), p.width); });
}

void block_softmax(Builder& p) {
  p.divide("offsets", p.lengths);
  Lengths at = p.divide("offsets_total", p.squares());
  Input& x = p.random("x", {at.back() + p.spare}, 3);
  p.output({at.back() + p.spare});
  for_rows(p, p.bound, 1, [&](i64 b, i64 line, i64) {
    i64 side = p.lengths[b];
    p.softmax(x, at[b] + line * (p.transpose ? 1 : side), p.live(side), p.transpose ? side : 1);
  });
}

void pad_rows(Builder& p) {
  Lengths at = p.divide("offsets", p.lengths);
  Input& x = p.random("values", {at.back() + p.spare, p.width});
  p.set("padding_value", -3.0);
  p.output({p.batch(), p.bound, p.width}, -3);
  for_rows(p, p.bound, p.width, [&](i64 b, i64 i, i64 d) {
    p.move((b * p.bound + i) * p.width + d, {x, (at[b] + i) * p.width + d});
  });
}

void unpad_rows(Builder& p) {
  Input& dense = p.random("dense", {p.batch(), p.bound, p.width});
  Lengths at = p.divide("x_offsets", p.lengths);
  p.output({at.back() + p.spare, p.width});
  for_rows(p, p.bound, p.width, [&](i64 b, i64 i, i64 d) {
    p.add((at[b] + i) * p.width + d, {dense, (b * p.bound + i) * p.width + d});
  });
}

const std::map<std::string, void (*)(Builder&)> recipes{
    {"sll_jagged_dense_bmm", jagged_dense_bmm},
    {"sll_jagged_jagged_bmm", jagged_jagged_bmm},
    {"sll_dense_jagged_cat_jagged_out", cat},
    {"sll_jagged_self_substraction_jagged_out", subtraction},
    {"sll_jagged2_to_padded_dense", pad_blocks},
    {"sll_jagged_dense_elementwise_mul_jagged_out", mul},
    {"sll_jagged_softmax", softmax},
    {"sll_jagged2_softmax", block_softmax},
    {"sll_array_jagged_bmm_jagged_out", array_jagged_bmm},
    {"sll_jagged_jagged_bmm_jagged_out", block_bmm},
    {"sll_jagged_dense_elementwise_add", add},
    {"jagged_to_padded_dense", pad_rows},
    {"dense_to_jagged", unpad_rows},
};

} // namespace

std::vector<std::string> problem_names() {
  std::vector<std::string> names;
  names.reserve(recipes.size());
  for (const auto& recipe : recipes)
    names.push_back(recipe.first);
  return names;
}

Problem make_problem(const std::string& op, const Sizes& sizes) {
  Builder builder(op, sizes);
  recipes.at(op)(builder);
  return builder.finish();
}

} // namespace serra::test
