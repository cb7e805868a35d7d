// Attention within the segments of jagged data. Each operator's `*_problem` has its gradients.
#pragma once

#include "serra/ops/attention_problem.h"
#include "serra/runtime/jagged.h"

#include <optional>

namespace serra {

struct AttentionOptions {
  /// Hides the keys after each query. A segment's last query is level with its last key.
  bool causal = false;
  /// Multiplies the scores; 1 / √D if absent.
  std::optional<double> scale;
  /// Hides the keys that are this far from level with a query, or further. At least 1.
  std::optional<i64> window;
  bool allow_tf32 = false;
  /// About how many rows the longest segment has. It lets a GPU start the long segments of a skewed
  /// batch first, or choose tiles for short ones, and changes results only by rounding.
  std::optional<i64> longest;
  /// Cuts each segment of queries and of keys to this many rows, before any mask. At least 1.
  std::optional<i64> max_length;
  /// Turns each score s into `softcap tanh(s / softcap)`, before any bias. It must be positive.
  std::optional<double> softcap;
  /// f32 [Hq] or [B, Hq]. Each logit loses its slope times the key's distance from the query.
  Tensor alibi_slopes;
  /// The chance that a weight becomes 0, from 0 to below 1. The others grow to make up for it.
  double dropout = 0;
  /// With the positions of a query and a key, it decides what is dropped, alike on every device and
  /// in both passes. Dropout needs one, and a new one for each step of training.
  std::optional<i64> seed;
};

/// Keys and values in pages, which the segments may share.
struct PagedCache {
  /// [pages, rows, Hk, D] and [pages, rows, Hk, Dv], where `rows` is a multiple of 16.
  Tensor k, v;
  /// i32 or i64 [B]: how many keys each segment has.
  Tensor lengths;
  /// i32 or i64 [B, most pages]: each segment's pages in order. Those past its keys are ignored.
  Tensor block_table;
};

/// `softmax(scale Q Kᵀ) V` for each segment and head, with q of [Sq, Hq, D], k of [Sk, Hk, D] and v
/// of [Sk, Hk, Dv]. Each run of Hq / Hk query heads shares a key head. A query that sees no key
/// gives 0, and so does a row past the last offset.
SERRA_API Tensor jagged_attention(const Stream& stream, const JaggedTensor& q,
                                  const JaggedTensor& k, const Tensor& v,
                                  const AttentionOptions& options = {});
SERRA_API void jagged_attention_into(const Stream& stream, const Tensor& out, const JaggedTensor& q,
                                     const JaggedTensor& k, const Tensor& v,
                                     const AttentionOptions& options = {});
SERRA_API AttentionProblem jagged_attention_problem(const JaggedTensor& q, const JaggedTensor& k,
                                                    const Tensor& v,
                                                    const AttentionOptions& options = {});

/// The same on the keys of a cache, for inference. It takes neither dropout nor `max_length`.
SERRA_API Tensor paged_attention(const Stream& stream, const JaggedTensor& q,
                                 const PagedCache& cache, const AttentionOptions& options = {});
SERRA_API void paged_attention_into(const Stream& stream, const Tensor& out, const JaggedTensor& q,
                                    const PagedCache& cache, const AttentionOptions& options = {});

/// FBGEMM's `sll_jagged_flash_attention_basic`, for q, k and v of [S, D]. Within the first
/// `max_length` rows of each segment it is `softmax(Q Kᵀ) V / max_length`; all other rows are 0.
///
/// It is not standard attention: the logits are not scaled, and `use_mask` drops the keys *before*
/// each query, after the softmax and with no renormalising.
SERRA_API Tensor jagged_flash_attention_basic(const Stream& stream, const Tensor& q,
                                              const Tensor& k, const Tensor& v,
                                              const Tensor& offsets, i64 max_length,
                                              bool use_mask = false, bool allow_tf32 = true);
SERRA_API void jagged_flash_attention_basic_into(const Stream& stream, const Tensor& out,
                                                 const Tensor& q, const Tensor& k, const Tensor& v,
                                                 const Tensor& offsets, i64 max_length,
                                                 bool use_mask = false, bool allow_tf32 = true);
SERRA_API AttentionProblem jagged_flash_attention_basic_problem(
    const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& offsets, i64 max_length,
    bool use_mask = false, bool allow_tf32 = true);

/// FBGEMM's `sll_multi_head_jagged_flash_attention`: the operator above, with no mask, on each head
/// of q, k and v of [H, S, D].
SERRA_API Tensor multi_head_jagged_flash_attention(const Stream& stream, const Tensor& q,
                                                   const Tensor& k, const Tensor& v,
                                                   const Tensor& offsets, i64 max_length,
                                                   bool allow_tf32 = true);
SERRA_API AttentionProblem multi_head_jagged_flash_attention_problem(
    const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& offsets, i64 max_length,
    bool allow_tf32 = true);

/// FBGEMM's `sll_jagged_dense_flash_attention`, for q and v of [S, D], k of [B, D, T] and a bias of
/// [B, R, T] with R >= `max_length`. It gives [B, T, D]: `softmax(Q k[b] + bias[b])ᵀ V`.
///
/// The names mislead: the columns of k are the queries, and the softmax runs down the first
/// `max_length` rows of each segment of q. Nothing is scaled, and an empty segment gives 0.
SERRA_API Tensor jagged_dense_flash_attention(const Stream& stream, const Tensor& q,
                                              const Tensor& k, const Tensor& v, const Tensor& bias,
                                              const Tensor& offsets, i64 max_length,
                                              bool allow_tf32 = true);
SERRA_API AttentionProblem jagged_dense_flash_attention_problem(const Tensor& q, const Tensor& k,
                                                                const Tensor& v, const Tensor& bias,
                                                                const Tensor& offsets,
                                                                i64 max_length,
                                                                bool allow_tf32 = true);

/// The same with the scores scaled in f32, before the bias: `softmax(scale Q k + bias)ᵀ V`.
SERRA_API AttentionProblem jagged_pooling_attention_problem(const Tensor& q, const Tensor& k,
                                                            const Tensor& v, const Tensor& bias,
                                                            const Tensor& offsets, i64 max_length,
                                                            double scale, bool allow_tf32 = false);

} // namespace serra
