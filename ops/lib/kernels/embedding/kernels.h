// The embedding kernels, and the layouts that they share with the code that launches them.
//
// Several take these lists of tensors:
//   tables  {weights}, flat; or for quantised rows {bytes, the same memory as f32}
//   cache   {}, or {rows [slots, widest], tags [sets, 32], homes [slots, 3]}
//   bags    {indices, offsets, layout [F, 6]}, and for a variable batch {..., batches [F + 1, 2]}
//   weights {}, or {the per-sample weights}
#pragma once

#include "serra/jit/kernel.h"
#include "serra/ops/embedding_options.h"

namespace serra::ops::embedding {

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
/// The counters that live on the device, so that they advance when a graph is replayed.
struct Counter {
  enum : std::uint8_t { updates, prefetches, count };
};

/// Every table starts at a multiple of this many elements.
inline constexpr i64 table_alignment = 64;
/// A quantised row is its codes, padded to a multiple of this many bytes, and then an f32 scale and
/// bias, which take as many. With int4, byte j holds column j below column j + ceil(width / 2).
inline constexpr i64 header_bytes = 8;
inline constexpr i64 cache_ways = 32;
/// How many numbers one launch of the `note` kernel writes.
inline constexpr std::size_t noted_numbers = 64;

// Lookups, over (ceil(bags / BB), F). `multiple` divides every width.

/// (tables, cache, bags, weights, out, pooling, bits, multiple, BB, BL, BD).
const Kernel& lookup_kernel();
/// (tables, cache, bags, gradient, the weights' gradient, multiple, BB, BD).
const Kernel& weights_gradient_kernel();

// Grouping. An item is `key << shift | position`, or -1 for a position that takes no part.

/// (bags, weights, items, origins, counter, shift, sets, pooling, by_set, BB, BM), as a lookup. The
/// key is the row's id or its set. It also advances the counter.
const Kernel& list_items_kernel();
/// (items, counts [chunks, R], chunk, shift, R, BM), over the chunks.
const Kernel& count_digits_kernel();
/// (counts, totals [R], BC, BR), over R / BR.
const Kernel& sum_counts_kernel();
/// (items, sorted, counts, totals, chunk, shift, R, BM), over the chunks.
const Kernel& place_items_kernel();

// These take sorted items, over ceil(items / BP).

/// (tables, cache, {state} or {}, bags, items, origins, gradient, counters, shift, rate, eps, seed,
/// optimizer, stochastic, one_strip, multiple, BP, BD).
const Kernel& update_kernel();
/// (table weights, cache, stamps, bags, items, origins, counters, shift, seed, stochastic, BP, BD).
const Kernel& fill_cache_kernel();
/// (table weights, cache, stamps, counters, seed, stochastic, BD), over the slots.
const Kernel& flush_cache_kernel();

// Bounds checks.

/// (offsets, flags, indices' count, BM), over the flags.
const Kernel& screen_offsets_kernel();
/// (offsets, flags, finding, indices' count, repairs, BM), as one program.
const Kernel& check_offsets_kernel();
/// (bags, findings [F · chunks, 4], repairs, BM), over (chunks, F).
const Kernel& check_indices_kernel();
/// (findings, summary, asserts, BM), as one program.
const Kernel& summarize_kernel();

// Filling tables.

/// (out, noted_numbers numbers), as one program.
const Kernel& note_kernel();
/// (flat out, BM), over ceil(size / BM).
const Kernel& zero_kernel();
/// (flat out, low, high, seed, the counter of out[0], BM), over ceil(size / BM).
const Kernel& uniform_kernel();
/// (values, out, BM, BD), over (ceil(rows / BM), ceil(width / BD)).
const Kernel& convert_kernel();
/// (values, codes, headers, bits, BD), over the rows.
const Kernel& quantize_kernel();
/// (bytes, codes, headers, width, where the codes are, where the header is, its numbers' bytes,
/// bits, BD), over the rows.
const Kernel& import_kernel();

} // namespace serra::ops::embedding
