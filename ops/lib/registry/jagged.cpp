// The entries of the operators other than attention. FBGEMM's schemas repeat what offsets already
// say. No kernel reads those arguments; they are checked against the offsets, and then dropped.

#include "ops/lib/lengths.h"
#include "ops/lib/operators.h"
#include "ops/lib/registry/entry.h"

namespace serra::ops {
namespace {

using In = const Arguments&;

JaggedTensor jagged(In in, std::string_view name) {
  return {in.tensor(name), in.tensor(fmt::format("{}_offsets", name))};
}

Lengths lengths_in(Call& call, In in, std::string_view offsets) {
  call.offsets({offsets, in.tensor(offsets)});
  return read_lengths(call, in.tensor(offsets));
}

Lengths sides_in(Call& call, In in, std::string_view offsets) {
  call.offsets({offsets, in.tensor(offsets)});
  return read_sides(call, {offsets, in.tensor(offsets)});
}

/// A list of lengths, and the argument that it comes from.
struct Claim {
  std::string_view source;
  Lengths lengths;
};

void check_agree(const Call& call, const Claim& a, const Claim& b) {
  for (std::size_t segment = 0; segment < a.lengths.size(); ++segment)
    if (a.lengths[segment] != b.lengths[segment])
      call.refuse("{} gives segment {} a length of {}, but {} gives it {}", a.source, segment,
                  a.lengths[segment], b.source, b.lengths[segment]);
}

void check_lengths(Call& call, In in, std::string_view name, const Claim& offsets) {
  Tensor lengths = in.tensor(name);
  call.input({name, lengths}, 1, Types::integers);
  call.check_batch({name, lengths});
  check_agree(call, {name, read_integers(call, lengths)}, offsets);
}

void check_three_lengths(Call& call, In in) {
  for (auto [lengths, offsets] : {std::pair{"x_lengths", "x_offsets"},
                                  {"y_lengths", "y_offsets"},
                                  {"z_lengths", "z_offsets"}})
    check_lengths(call, in, lengths, {offsets, lengths_in(call, in, offsets)});
}

i64 bound(In in) {
  return in.integer(in.schema().find("N") ? "N" : "max_seq_len");
}

bool tf32(In in) {
  return in.boolean("allow_tf32");
}

void matmul_forward(Call& call, In in) {
  matmul(call, in.tensor("a"), in.tensor("b"), tf32(in));
}

template <auto product>
void bmm_forward(Call& call, In in) {
  product(call, jagged(in, "x"), in.tensor("y"), bound(in), tf32(in));
}
template <auto gradients>
void bmm_backward(Call& call, In in, const Results&, const Tensor& grad) {
  gradients(call, grad, jagged(in, "x"), in.tensor("y"), bound(in), tf32(in));
}

void array_forward(Call& call, In in) {
  check_three_lengths(call, in);
  check_agree(call, {"z_offsets", read_lengths(call, in.tensor("z_offsets"))},
              {"y_offsets", read_lengths(call, in.tensor("y_offsets"))});
  array_jagged_bmm(call, jagged(in, "x"), jagged(in, "y"), bound(in), tf32(in));
}
void array_backward(Call& call, In in, const Results&, const Tensor& grad) {
  array_jagged_bmm_backward(call, grad, jagged(in, "x"), jagged(in, "y"), bound(in), tf32(in));
}

void block_forward(Call& call, In in) {
  check_three_lengths(call, in);
  block_bmm(call, jagged(in, "x"), jagged(in, "y"), in.tensor("z_offsets"), bound(in), tf32(in));
}
void block_backward(Call& call, In in, const Results&, const Tensor& grad) {
  block_bmm_backward(call, {grad, in.tensor("z_offsets")}, jagged(in, "x"), jagged(in, "y"),
                     bound(in), tf32(in));
}

void softmax_forward(Call& call, In in) {
  jagged_softmax(call, jagged(in, "x"), bound(in));
}
void softmax_backward(Call& call, In in, const Results& results, const Tensor& grad) {
  jagged_softmax_backward(call, grad, {results.outputs.at(0), in.tensor("x_offsets")}, bound(in));
}

void softmax2_forward(Call& call, In in) {
  Claim sides{"offsets_total", sides_in(call, in, "offsets_total")};
  check_agree(call, {"offsets", lengths_in(call, in, "offsets")}, sides);
  jagged2_softmax(call, {in.tensor("x"), in.tensor("offsets_total")}, bound(in),
                  in.boolean("transpose"));
}
void softmax2_backward(Call& call, In in, const Results& results, const Tensor& grad) {
  jagged2_softmax_backward(call, grad, {results.outputs.at(0), in.tensor("offsets_total")},
                           bound(in), in.boolean("transpose"));
}

void cat_forward(Call& call, In in) {
  prepend(call, in.tensor("a"), {in.tensor("b"), in.tensor("a_offsets")}, bound(in));
}

void subtraction_forward(Call& call, In in) {
  differences(call, {in.tensor("a"), in.tensor("offsets_a")}, in.tensor("offsets_b"), bound(in));
}

void mul_forward(Call& call, In in) {
  check_lengths(call, in, "x_seq_lengths", {"x_offsets", sides_in(call, in, "x_offsets")});
  scale_blocks(call, jagged(in, "x"), in.tensor("y"), bound(in));
}
void mul_backward(Call& call, In in, const Results&, const Tensor& grad) {
  call.input({"grad", grad}, in.tensor("x").dtype(), in.tensor("x").shape());
  scale_blocks_backward(call, {grad, in.tensor("x_offsets")}, in.tensor("y"), bound(in));
}

void add_forward(Call& call, In in) {
  call.check_bound(bound(in));
  add_padded(call, jagged(in, "x"), in.tensor("y"));
}
void add_backward(Call& call, In in, const Results&, const Tensor& grad) {
  call.input({"grad", grad}, in.tensor("x").dtype(), in.tensor("x").shape());
  add_padded_backward(call, {grad, in.tensor("x_offsets")}, in.tensor("y").size(1));
}

template <auto pad>
void pad_forward(Call& call, In in) {
  pad(call, {in.tensor("values"), in.tensor("offsets")}, in.integer("max_length"),
      in.real("padding_value"));
}
template <auto unpad>
void pad_backward(Call& call, In in, const Results&, const Tensor& grad) {
  if (grad.rank() > 1 && grad.size(1) != in.integer("max_length"))
    call.refuse("max_length is {}, but grad is {}", in.integer("max_length"), to_string(grad));
  unpad(call, grad, {in.tensor("values"), in.tensor("offsets")});
}

void unpad_forward(Call& call, In in) {
  const auto* rows = std::get_if<i64>(&in["total_L"]);
  unpad_rows(call, in.tensor("dense"), in.tensor("x_offsets"),
             rows ? std::optional(*rows) : std::nullopt);
}
void unpad_backward(Call& call, In in, const Results&, const Tensor& grad) {
  unpad_rows_backward(call, {grad, in.tensor("x_offsets")}, in.tensor("dense").size(1));
}

void cumsum_forward(Call& call, In in) {
  running_sum(call, in.tensor("t_in"));
}

} // namespace

std::vector<Operator> jagged_entries() {
  const std::string bmm = "(Tensor x, Tensor y, Tensor x_offsets, int N, bool allow_tf32, "
                          "bool use_fbgemm_kernel=True) -> Tensor";
  const std::string jagged_out_bmm =
      "(Tensor x, Tensor y, Tensor x_lengths, Tensor x_offsets, Tensor y_lengths, "
      "Tensor y_offsets, Tensor z_lengths, Tensor z_offsets, int max_seq_len, bool allow_tf32) "
      "-> Tensor";
  return {
      entry<matmul_forward>("matmul(Tensor a, Tensor b, bool allow_tf32=False) -> Tensor"),
      entry<bmm_forward<jagged_dense_bmm>, bmm_backward<jagged_dense_bmm_backward>>(
          "sll_jagged_dense_bmm" + bmm, {"x", "y"}),
      entry<bmm_forward<jagged_jagged_bmm>, bmm_backward<jagged_jagged_bmm_backward>>(
          "sll_jagged_jagged_bmm" + bmm, {"x", "y"}),
      entry<cat_forward>("sll_dense_jagged_cat_jagged_out(Tensor a, Tensor b, Tensor a_offsets, "
                         "int max_seq_len) -> (Tensor, Tensor)",
                         {.exact = true}),
      entry<subtraction_forward>("sll_jagged_self_substraction_jagged_out(Tensor a, "
                                 "Tensor offsets_a, Tensor offsets_b, int max_seq_len) -> Tensor",
                                 {.measured = true}),
      entry<pad_forward<pad_blocks>, pad_backward<pad_blocks_backward>>(
          "sll_jagged2_to_padded_dense(Tensor values, Tensor offsets, int max_length, "
          "float padding_value) -> Tensor",
          {"values"}, {.exact = true}),
      entry<mul_forward, mul_backward>(
          "sll_jagged_dense_elementwise_mul_jagged_out(Tensor x, Tensor y, Tensor x_seq_lengths, "
          "Tensor x_offsets, int max_seq_len) -> Tensor",
          {"x"}),
      entry<softmax_forward, softmax_backward>(
          "sll_jagged_softmax(Tensor x, Tensor x_offsets, int max_seq_len, "
          "bool use_fbgemm_kernel=True) -> Tensor",
          {"x"}),
      entry<softmax2_forward, softmax2_backward>(
          "sll_jagged2_softmax(Tensor x, Tensor offsets, Tensor offsets_total, int max_seq_len, "
          "bool transpose) -> Tensor",
          {"x"}),
      entry<array_forward, array_backward>("sll_array_jagged_bmm_jagged_out" + jagged_out_bmm,
                                           {"x", "y"}),
      entry<block_forward, block_backward>("sll_jagged_jagged_bmm_jagged_out" + jagged_out_bmm,
                                           {"x", "y"}, {.measured = true}),
      entry<add_forward, add_backward>(
          "sll_jagged_dense_elementwise_add(Tensor x, Tensor x_offsets, Tensor y, int max_seq_len, "
          "bool use_fbgemm_kernel=True) -> Tensor",
          {"x", "y"}),
      entry<pad_forward<pad_rows>, pad_backward<pad_rows_backward>>(
          "jagged_to_padded_dense(Tensor values, Tensor offsets, int max_length, "
          "float padding_value=0) -> Tensor",
          {"values"}, {.exact = true}),
      entry<unpad_forward, unpad_backward>(
          "dense_to_jagged(Tensor dense, Tensor x_offsets, int? total_L=None) -> Tensor", {"dense"},
          {.exact = true, .measured = true}),
      entry<cumsum_forward>("asynchronous_complete_cumsum(Tensor t_in) -> Tensor", {.exact = true}),
  };
}

} // namespace serra::ops
