// FBGEMM's three attention operators: their checks, and their arrays as the kernels take them.

#include "ops/lib/attention/passes.h"

namespace serra {
namespace {

using namespace ops;

Array one_head(const Array& rows) {
  return rows.unsqueeze(static_cast<int>(rows.strides.size()) - 1);
}

Array heads_inside(const Array& heads) {
  return heads.transpose(0, 1);
}

/// For arrays of [S, D] if `rank` is 2, and of [H, S, D] if it is 3.
Attention self_attention(int rank, Planner& p) {
  Attention in = declare_operands(p, "_weights", rank, rank);
  p.require_same_shape(in.q, in.k);
  p.require_same_shape(in.q, in.v);
  in.bound = in.divisor = p.bound("max_seq_len");
  in.query_offsets = in.key_offsets = p.offsets(p["offsets"], in.q.size(-2));
  const auto arrange = rank == 2 ? one_head : heads_inside;
  in.layout = {arrange, arrange, arrange, arrange};
  in.rule = "jagged_flash_attention_basic";
  in.other_rule = "jagged_flash_attention_masked";
  in.is_light = true;
  in.knows_longest = true;
  in.takes_other = rank == 2 ? p.number("use_mask") : false;
  return in;
}

Attention dense_attention(Planner& p) {
  Attention in = declare_operands(p, "_weights", 2, 3);
  in.bias = p.input(p["attn_bias"].called("the bias"), 3);
  p.require_same_dtype(in.q, in.bias);
  p.require_same_shape(in.q, in.v);
  p.require_same_size(in.q, 1, in.k, 1);
  p.require_same_size(in.k, 2, in.bias, 2);
  in.bound = p.bound("max_seq_len");
  in.key_offsets = p.offsets(p["offsets"], in.q.size(0));
  in.query_offsets = in.key_offsets.slice(0, 0, 1);
  p.require_batch(in.k);
  p.require_batch(in.bias);
  p.require(in.bias.size(1) >= in.bound, "the bias has {} rows, fewer than the length bound of {}",
            {in.bias.size(1), in.bound});
  in.out_shape = {in.k.size(0), in.k.size(2), in.k.size(1)};
  in.layout = {.q = one_head,
               .k = [](const Array& k) { return one_head(k.transpose(1, 2)); },
               .v = one_head,
               .out = one_head,
               .bias = [](const Array& bias) { return bias.transpose(1, 2).unsqueeze(1); },
               .exchanged = true};
  in.tensors = in.bias;
  in.rule = "jagged_dense_flash_attention";
  return in;
}

Attention pooling_attention(Planner& p) {
  Attention in = dense_attention(p);
  in.scale = p.number("scale");
  // From here on, a number rounds to an infinite f32.
  constexpr double limit = 0x1.ffffffp127;
  p.require(real_less(Expr::real(-limit), in.scale) && real_less(in.scale, Expr::real(limit)),
            "the scale must be finite, got {}", {as_real(in.scale)});
  in.rule = "jagged_pooling_attention";
  return in;
}

const std::string operands = "(Tensor q_weights, Tensor k_weights, Tensor v_weights, ";

const Passes basic = define_attention(
    "sll_jagged_flash_attention_basic" + operands +
        "Tensor offsets, int max_seq_len, bool use_mask=False, bool allow_tf32=True) -> Tensor",
    3, std::bind_front(self_attention, 2));
const Passes multi_head =
    define_attention("sll_multi_head_jagged_flash_attention" + operands +
                         "Tensor offsets, int max_seq_len, bool allow_tf32=True) -> Tensor",
                     3, std::bind_front(self_attention, 3));
const Passes dense = define_attention(
    "sll_jagged_dense_flash_attention" + operands +
        "Tensor attn_bias, Tensor offsets, int max_seq_len, bool allow_tf32=True) -> Tensor",
    4, dense_attention);
const Passes pooling = define_attention("jagged_pooling_attention" + operands +
                                            "Tensor attn_bias, Tensor offsets, int max_seq_len, "
                                            "float scale, bool allow_tf32=False) -> Tensor",
                                        4, pooling_attention);

} // namespace

AttentionProblem jagged_flash_attention_basic_problem(const Tensor& q, const Tensor& k,
                                                      const Tensor& v, const Tensor& offsets,
                                                      i64 max_length, bool use_mask,
                                                      bool allow_tf32) {
  return AttentionProblem({"jagged_flash_attention_basic",
                           basic,
                           {q, k, v, offsets, max_length, use_mask, allow_tf32}});
}

Tensor jagged_flash_attention_basic(const Stream& stream, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Tensor& offsets, i64 max_length,
                                    bool use_mask, bool allow_tf32) {
  return basic(__func__, stream, {q, k, v, offsets, max_length, use_mask, allow_tf32});
}

void jagged_flash_attention_basic_into(const Stream& stream, const Tensor& out, const Tensor& q,
                                       const Tensor& k, const Tensor& v, const Tensor& offsets,
                                       i64 max_length, bool use_mask, bool allow_tf32) {
  basic.into("jagged_flash_attention_basic", stream, {out},
             {q, k, v, offsets, max_length, use_mask, allow_tf32});
}

AttentionProblem multi_head_jagged_flash_attention_problem(const Tensor& q, const Tensor& k,
                                                           const Tensor& v, const Tensor& offsets,
                                                           i64 max_length, bool allow_tf32) {
  return AttentionProblem({"multi_head_jagged_flash_attention",
                           multi_head,
                           {q, k, v, offsets, max_length, allow_tf32}});
}

Tensor multi_head_jagged_flash_attention(const Stream& stream, const Tensor& q, const Tensor& k,
                                         const Tensor& v, const Tensor& offsets, i64 max_length,
                                         bool allow_tf32) {
  return multi_head(__func__, stream, {q, k, v, offsets, max_length, allow_tf32});
}

AttentionProblem jagged_dense_flash_attention_problem(const Tensor& q, const Tensor& k,
                                                      const Tensor& v, const Tensor& bias,
                                                      const Tensor& offsets, i64 max_length,
                                                      bool allow_tf32) {
  return AttentionProblem(
      {"jagged_dense_flash_attention", dense, {q, k, v, bias, offsets, max_length, allow_tf32}});
}

Tensor jagged_dense_flash_attention(const Stream& stream, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Tensor& bias, const Tensor& offsets,
                                    i64 max_length, bool allow_tf32) {
  return dense(__func__, stream, {q, k, v, bias, offsets, max_length, allow_tf32});
}

AttentionProblem jagged_pooling_attention_problem(const Tensor& q, const Tensor& k, const Tensor& v,
                                                  const Tensor& bias, const Tensor& offsets,
                                                  i64 max_length, double scale, bool allow_tf32) {
  return AttentionProblem({"jagged_pooling_attention",
                           pooling,
                           {q, k, v, bias, offsets, max_length, scale, allow_tf32}});
}

} // namespace serra
