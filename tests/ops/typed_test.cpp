// The typed functions of the jagged operators, on cases small enough to check by hand.

#include "serra/serra.h"
#include "tests/ops/reference.h"

#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

const Stream host;

Tensor floats(const Dims& shape, const Values& values) {
  return upload(host, DType::f32, shape, values);
}

Tensor like(const Tensor& model) {
  return poisoned(host, model.dtype(), model.shape());
}

/// Both forms of a function give `expected`.
template <auto make, auto into, class... Arguments>
void check(const Values& expected, const Arguments&... arguments) {
  Tensor made = make(host, arguments...), out = like(made);
  into(host, out, arguments...);
  CHECK(download(made) == expected);
  CHECK(download(out) == expected);
}

template <auto make, auto into, class... Arguments>
void check_both(const Values& dx, const Values& dy, const Arguments&... arguments) {
  BinaryGradients made = make(host, arguments...), out{like(made.x), like(made.y)};
  into(host, out, arguments...);
  for (const BinaryGradients& gradients : {made, out}) {
    CHECK(download(gradients.x) == dx);
    CHECK(download(gradients.y) == dy);
  }
}

/// Segments of two rows and of one, and blocks of those sides.
struct Batch {
  Tensor offsets = offsets_of(host, {2, 1});
  JaggedTensor x{floats({3, 1}, {1, 2, 3}), offsets};
  JaggedTensor y{floats({3, 1}, {4, 5, 6}), offsets};
  JaggedTensor blocks{floats({5}, {1, 2, 3, 4, 5}), offsets_of(host, {4, 1})};
  Tensor dense = floats({2, 1, 1}, {10, 20});
};

} // namespace

#define FORMS(name) name, name##_into // NOLINT(bugprone-macro-parentheses): it pastes names.

TEST_CASE_METHOD(Batch, "the typed products", "[typed]") {
  check<FORMS(jagged_dense_bmm)>({10, 20, 60}, x, dense, 2, false);
  check_both<FORMS(jagged_dense_bmm_backward)>({40, 50, 120}, {14, 18}, y.values, x, dense, 2,
                                               false);
  check<FORMS(jagged_jagged_bmm)>({14, 18}, x, y.values, 2, false);
  check_both<FORMS(jagged_jagged_bmm_backward)>({40, 50, 120}, {10, 20, 60}, dense, x, y.values, 2,
                                                false);
  check<FORMS(array_jagged_bmm_jagged_out)>({14, 32, 30}, blocks, y, 2, false);
  check_both<FORMS(array_jagged_bmm_jagged_out_backward)>({4, 5, 8, 10, 18}, {7, 10, 15}, x.values,
                                                          blocks, y, 2, false);
  check<FORMS(jagged_jagged_bmm_jagged_out)>({4, 5, 8, 10, 18}, x, y, blocks.offsets, 2, false);
  check_both<FORMS(jagged_jagged_bmm_jagged_out_backward)>({14, 32, 30}, {7, 10, 15}, blocks, x, y,
                                                           2, false);
}

TEST_CASE_METHOD(Batch, "the typed softmaxes", "[typed]") {
  JaggedTensor z{floats({3, 1}, {0.5, 0.5, 1}), offsets};
  check<FORMS(jagged_softmax)>({0.5, 0.5, 1}, z, 2);
  check<FORMS(jagged_softmax_backward)>({-0.25, 0.25, 0}, x.values, z, 2);
  JaggedTensor logits{floats({5}, {7, 7, -INFINITY, 7, -3e38}), blocks.offsets};
  check<FORMS(jagged2_softmax)>({0.5, 0.5, 0, 1, 1}, logits, 2, false);
  check<FORMS(jagged2_softmax)>({1, 0.5, 0, 0.5, 1}, logits, 2, true);
  JaggedTensor weights{floats({5}, {1, 0.5, 0, 0.5, 1}), blocks.offsets};
  check<FORMS(jagged2_softmax_backward)>({0, -0.5, 0, 0.5, 0}, blocks.values, weights, 2, true);
}

TEST_CASE_METHOD(Batch, "the typed elementwise operators", "[typed]") {
  Tensor mask = upload(host, DType::boolean, {2, 2}, {1, 0, 1, 1});
  check<FORMS(jagged_dense_elementwise_mul_jagged_out)>({1, 0, 3, 4, 5}, blocks, mask, 2);
  check<FORMS(jagged_dense_elementwise_mul_jagged_out_backward)>({1, 0, 0, 0, 5}, blocks, mask, 1);
  check<FORMS(jagged_dense_elementwise_add)>({11, 2, 23}, x, dense);
  check_both<FORMS(jagged_dense_elementwise_add_backward)>({1, 2, 3}, {1, 2, 3, 0}, x, 2);

  // No float holds these times.
  constexpr i64 late = i64(1) << 62;
  JaggedTensor times{Tensor::from_vector<i64>(host, {late + 5, late + 3, late + 10}),
                     offsets_of(host, {3})};
  check<FORMS(jagged_self_substraction_jagged_out)>({2, -5, 0, -7}, times, offsets_of(host, {4}),
                                                    2);

  Tensor heads = floats({2}, {8, 9});
  JaggedTensor tails{floats({3}, {1, 2, 3}), offsets_of(host, {2, 1}, DType::i32)};
  JaggedTensor joined = dense_jagged_cat_jagged_out(host, heads, tails, 2);
  CHECK(download(joined.values) == Values{8, 1, 2, 9, 3});
  CHECK(joined.offsets.to_vector<i32>() == std::vector{0, 3, 5});
  dense_jagged_cat_jagged_out_into(host, joined, heads, tails, 1);
  CHECK(download(joined.values) == Values{8, 1, 0, 9, 3});
}

TEST_CASE_METHOD(Batch, "the typed conversions", "[typed]") {
  check<FORMS(jagged_to_padded_dense)>({1, 2, 3, -1}, x, 2, -1);
  check<FORMS(jagged_to_padded_dense_backward)>({10, 0, 20}, dense, x);
  check<FORMS(dense_to_jagged_backward)>({1, 2, 3, 0}, x, 2);
  check<FORMS(jagged2_to_padded_dense)>({1, 2, 3, 4, 5, 9, 9, 9}, blocks, 2, 9);
  check<FORMS(jagged2_to_padded_dense_backward)>({10, 0, 0, 0, 20}, dense, blocks);
  check<FORMS(lengths_to_offsets)>({0, 2, 2, 5}, upload(host, DType::i64, {2, 0, 3}));
}
