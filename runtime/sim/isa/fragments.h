// How tensor-core instructions spread matrices over the registers of a warp.
//
// Everything is built from blocks of 8 rows by 16 bytes. One register holds a block: lane 4r + c
// has the 4 bytes at offset 4c of row r. Operand A has its blocks in column-major order; B is laid
// out as its transpose; and a 16 x 8 tile of f32 accumulators is laid out like a pair of 16-bit
// blocks, one above the other, with a register for each element.
#pragma once

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/isa/half.h"

namespace serra::sim {

inline constexpr unsigned tile_rows = 16;
inline constexpr unsigned tile_columns = 8;
inline constexpr unsigned max_depth = 16;

/// A row of a tile, which the host compiler keeps in vector registers.
using TileRow [[gnu::vector_size(tile_columns * sizeof(float))]] = float;

// All of this is inlined, so that it is compiled for the vectors of the step that uses it.

/// Transposes a block of 16-bit elements. Three perfect shuffles swap the row and column bits.
[[gnu::always_inline]] inline Lanes<uint32_t> transposed(const Lanes<uint32_t>& words) {
  using Halves [[gnu::vector_size(16)]] = uint16_t;
  Halves rows[8];
  __builtin_memcpy(rows, words.data(), sizeof(rows));
#pragma GCC unroll 3
  for (unsigned round = 0; round < 3; ++round) {
    Halves mixed[8];
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    __builtin_memcpy(rows, mixed, sizeof(rows));
  }
  return std::bit_cast<Lanes<uint32_t>>(rows);
}

/// The elements of one register in every lane, as 8 rows.
struct Block8 {
  [[gnu::always_inline]] Block8(const Lanes<uint32_t>& words, Type type)
      : columns(type == Type::tf32 ? 4 : 8) {
    if (type == Type::tf32) {
      for (unsigned lane = 0; lane < warp_size; ++lane)
        values[lane] = from_tf32(words[lane]);
      return;
    }
    const auto halves = std::bit_cast<std::array<uint16_t, 64>>(words);
    if (type == Type::bf16)
      for (unsigned i = 0; i < 64; ++i)
        values[i] = from_bf16(halves[i]);
    else
      for (unsigned i = 0; i < 64; ++i)
        values[i] = from_f16(halves[i]);
  }

  unsigned columns;
  std::array<float, 64> values;
};

struct MatrixA {
  /// Sets block `index`, in the order of the registers of a fragment.
  [[gnu::always_inline]] void set(unsigned index, const Block8& block) {
    for (unsigned row = 0; row < 8; ++row) {
      float* target = &values[index % 2 * 8 + row][index / 2 * block.columns];
      if (block.columns == 8)
        __builtin_memcpy(target, &block.values[row * 8], 8 * sizeof(float));
      else
        __builtin_memcpy(target, &block.values[row * 4], 4 * sizeof(float));
    }
  }

  std::array<std::array<float, max_depth>, tile_rows> values;
};

struct MatrixB {
  /// Sets block `index` along the depth. Its rows are columns of B, unless it is `upright`.
  [[gnu::always_inline]] void set(unsigned index, const Lanes<uint32_t>& words, Type type,
                                  bool upright = false) {
    if (type == Type::tf32) {
      for (unsigned lane = 0; lane < warp_size; ++lane)
        rows[4 * index + lane % 4][lane / 4] = from_tf32(words[lane]);
      return;
    }
    const Block8 block(upright ? words : transposed(words), type);
    __builtin_memcpy(&rows[8 * index], block.values.data(), sizeof(block.values));
  }

  TileRow rows[max_depth];
};

struct Accumulators {
  /// Reads four f32 registers, or two f16x2.
  [[gnu::always_inline]] void load(Warp& warp, const Slot* slots, Type type) {
    for (unsigned half = 0; half < 2; ++half) {
      float* target = &values[half * 64];
      if (type == Type::f16) {
        const Block8 block(warp.row(slots[half]), type);
        __builtin_memcpy(target, block.values.data(), sizeof(block.values));
        continue;
      }
      const Row even = warp.row(slots[2 * half]);
      const Row odd = warp.row(slots[2 * half + 1]);
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        target[2 * lane] = std::bit_cast<float>(even[lane]);
        target[2 * lane + 1] = std::bit_cast<float>(odd[lane]);
      }
    }
  }

  [[gnu::always_inline]] void store(Warp& warp, const Slot* slots, Type type) const {
    for (unsigned half = 0; half < 2; ++half) {
      Lanes<float> even;
      Lanes<float> odd;
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        even[lane] = values[half * 64 + 2 * lane];
        odd[lane] = values[half * 64 + 2 * lane + 1];
      }
      if (type == Type::f16) {
        for (unsigned lane = 0; lane < warp_size; ++lane)
          warp.set(slots[half], lane, to_f16(even[lane]) | uint32_t{to_f16(odd[lane])} << 16);
      } else {
        warp.put(slots[2 * half], even, all_lanes);
        warp.put(slots[2 * half + 1], odd, all_lanes);
      }
    }
  }

  /// Products of these formats are exact in f32, so only the sums round. The ISA leaves their
  /// order open; here it is that of the depth.
  [[gnu::always_inline]] void add_product(const MatrixA& a, const MatrixB& b, unsigned depth) {
    for (unsigned top = 0; top < tile_rows; top += 8) {
      TileRow sums[8];
      __builtin_memcpy(sums, &values[top * tile_columns], sizeof(sums));
      for (unsigned k = 0; k < depth; ++k)
#pragma GCC unroll 8
        for (unsigned row = 0; row < 8; ++row)
          sums[row] += a.values[top + row][k] * b.rows[k];
      __builtin_memcpy(&values[top * tile_columns], sums, sizeof(sums));
    }
  }

  std::array<float, tile_rows * tile_columns> values;
};

/// Takes `.sync.aligned`, which makes the warp run the instruction as one.
inline void take_aligned(Decoder& d) {
  d.choose({"sync"});
  d.choose({"aligned"});
  d.op.flow = Flow::aligned;
}

} // namespace serra::sim
