// The layouts that the embedding kernels share with their plans. The host passes them to the plans
// of exports too, so they never change.
//
// Several take these lists of tensors:
//   tables  {weights}, flat; or for quantised rows {bytes, the same memory as f32}
//   cache   {}, or {rows [slots, widest], tags [sets, 32], homes [slots, 3]}
//   bags    {indices, offsets, layout [F, 6]}, and for a variable batch {..., batches [F + 1, 2]}
//   weights {}, or {the per-sample weights}
#pragma once

#include "serra/ops/embedding_options.h"

namespace serra::ops::embedding {

/// How many sorted items one plain sum takes.
inline constexpr int chunk_items = 128;

/// The fields of a feature's row of the layout. Rows are numbered across all tables by their id.
struct Field {
  enum : std::uint8_t { start, rows, width, pitch, column, first_id, count };
};
/// The fields of a slot's home: where its row is in the weights, and whether it has changed.
struct Home {
  enum : std::uint8_t { start, width, dirty, count };
};
/// What a bounds check found: how many violations, and the first. Of offsets, the feature is -1.
struct Finding {
  enum : std::uint8_t { violations, position, value, feature, count };
};
/// The rows of `origins`, which say for each index where its gradient is and what scales it.
struct Origin {
  enum : std::uint8_t { feature, sample, factor, count };
};
/// The counters that live on the device, so that they advance when a graph is replayed. A captured
/// launch would also keep its scalars, so it is given the settings after them, which then take the
/// place of those scalars. The rate and eps are the bits of an f32.
struct Counter {
  enum : std::uint8_t { updates, prefetches, seed, rate, eps, count };
  static constexpr i64 first_setting = seed;
};

/// An optimizer has up to two states, each with a number for each row or for each weight.
enum class StateKind : std::uint8_t { none, per_row, per_weight };
constexpr StateKind state_kind(TableOptimizer optimizer, int which) {
  using enum TableOptimizer;
  if (optimizer == (which ? partial_rowwise_adam : rowwise_adagrad))
    return StateKind::per_row;
  return (which ? optimizer == adam : optimizer != sgd) ? StateKind::per_weight : StateKind::none;
}

/// Every table that Serra owns starts at a multiple of this many elements.
inline constexpr i64 table_alignment = 64;
/// A quantised row is its codes, padded to a multiple of this many bytes, and then an f32 scale and
/// bias, which take as many. With int4, byte j holds column j below column j + ceil(width / 2).
inline constexpr i64 header_bytes = 8;
/// A packed row, as FBGEMM's lookup has it, starts with an f16 scale and bias.
inline constexpr i64 packed_header_bytes = 4;
inline constexpr i64 cache_ways = 32;
/// How many host numbers one launch writes into a tensor.
inline constexpr std::size_t upload_size = 64;

} // namespace serra::ops::embedding
