// Hopper's warpgroup multiply. Each of the four warps computes its own 16 rows.

#include "runtime/sim/isa/fp8.h"

#include <cstring>

namespace serra::sim {
namespace {

constexpr uint32_t chunk_bytes = 16;
constexpr unsigned warps_in_group = 4;

/// A matrix in shared memory, as its 64-bit descriptor lays it out.
class Descriptor {
public:
  Descriptor(uint64_t bits, bool transposed)
      : start_(field(bits, 0)), leading_(field(bits, 16)), stride_(field(bits, 32)),
        phase_(bits >> 49 & 7), span_(bits >> 62 ? 256 >> (bits >> 62) : chunk_bytes),
        transposed_(transposed) {}

  /// The address of one row of the block at (`outer`, `deep`), counted in blocks along M or N and
  /// along K. Rows run along K unless the matrix is transposed.
  uint32_t chunk(unsigned outer, unsigned deep, unsigned row) const {
    const unsigned chunks = span_ / chunk_bytes;
    uint32_t address = start_ + row * span_;
    if (chunks == 1)
      return address + outer * stride_ + deep * leading_;
    if (transposed_)
      address += outer % chunks * chunk_bytes + outer / chunks * leading_ + deep * stride_;
    else
      address += outer * stride_ + deep * chunk_bytes;
    // The swizzle acts on the address itself, which is why a descriptor may start inside a row.
    return address ^ (((address >> 7) - phase_) & (chunks - 1)) * chunk_bytes;
  }

private:
  static uint32_t field(uint64_t bits, unsigned at) { return (bits >> at & 0x3FFF) * chunk_bytes; }

  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t phase_;
  /// The bytes in one row of the swizzle's pattern.
  uint32_t span_;
  bool transposed_;
};

template <class T>
T uniform(const Warp& warp, Slot slot, std::string_view what) {
  for (unsigned lane = 1; lane < warp_size; ++lane)
    if (warp.get<T>(slot, lane) != warp.get<T>(slot, 0))
      warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                 fmt::format("{} differs between the threads of the warp", what));
  return warp.get<T>(slot, 0);
}

void require_warpgroup(const Warp& warp, Mask mask) {
  warp.require_all_lanes(mask);
  if (align_up(warp.index() + 1, warps_in_group) * warp_size > warp.block().thread_count())
    warp.fault(0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the warp is not part of a whole warpgroup");
}

struct Product {
  void operator()(Warp& warp, Mask mask) const {
    require_warpgroup(warp, mask);
    std::vector<uint32_t> chunks;
    chunks.reserve(2 * (tile_rows + columns));

    std::array<Lanes<uint32_t>, 4> left;
    if (fragment.empty()) {
      const Descriptor matrix(uniform<uint64_t>(warp, a_descriptor, "descriptor A"), transpose_a);
      const unsigned top = 2 * (warp.index() % warps_in_group);
      for (unsigned i = 0; i < 4; ++i) {
        const Lanes<uint32_t> words = fetch(warp, matrix, top + i % 2, i / 2, chunks);
        left[i] = transpose_a ? transposed(words) : words;
      }
    }
    for (unsigned i = 0; i < fragment.size(); ++i)
      left[i] = warp.row(fragment[i]);
    MatrixA a;
    for (unsigned i = 0; i < left.size(); ++i)
      a.set(i, Block8(left[i], type));
    const unsigned depth = 2 * chunk_bytes / bytes_of(type);
    if (negate)
      for (auto& row : a.values)
        for (unsigned k = 0; k < depth; ++k)
          row[k] = -row[k];

    const Descriptor matrix(uniform<uint64_t>(warp, b_descriptor, "descriptor B"), transpose_b);
    const bool keeps = uniform<bool>(warp, accumulate, "scale-d");
    for (unsigned tile = 0; tile < columns / tile_columns; ++tile) {
      const std::array right{fetch(warp, matrix, tile, 0, chunks),
                             fetch(warp, matrix, tile, 1, chunks)};
      const Slot* slots = &accumulators[tile * (result == Type::f32 ? 4 : 2)];
      Accumulators sums;
      if (keeps)
        sums.load(warp, slots, result);
      else
        sums.values.fill(0);
      if (fp8) {
        fp8->multiply(sums, left, right);
      } else {
        MatrixB b;
        for (unsigned deep = 0; deep < 2; ++deep)
          b.set(deep, right[deep], type, transpose_b);
        sums.add_product(a, b, depth);
      }
      sums.store(warp, slots, result);
    }
    warp.products.add(warp, accumulators, fragment, std::move(chunks));
  }

  static Lanes<uint32_t> fetch(Warp& warp, const Descriptor& matrix, unsigned outer, unsigned deep,
                               std::vector<uint32_t>& chunks) {
    SharedMemory& shared = warp.block().shared();
    Lanes<uint32_t> words;
    for (unsigned row = 0; row < 8; ++row) {
      const uint32_t address = matrix.chunk(outer, deep, row);
      if (!shared.contains(address, chunk_bytes))
        out_of_bounds(warp, address);
      std::memcpy(&words[4 * row], shared.bytes(address), chunk_bytes);
      chunks.push_back(address);
    }
    return words;
  }

  [[noreturn, gnu::noinline]] static void out_of_bounds(Warp& warp, uint32_t address) {
    warp.fault(0, CUDA_ERROR_ILLEGAL_ADDRESS,
               fmt::format("out-of-bounds read of shared memory through a descriptor: offset {} "
                           "of {} bytes",
                           static_cast<int32_t>(address - SharedMemory::base),
                           warp.block().shared().size()));
  }

  Type result = Type::f32;
  Type type = Type::f16;
  std::optional<Fp8> fp8;
  unsigned columns = 0;
  std::vector<Slot> accumulators;
  /// Operand A is in these registers or, if there are none, behind its descriptor.
  std::vector<Slot> fragment;
  Slot a_descriptor = no_slot;
  Slot b_descriptor = no_slot;
  Slot accumulate = no_slot;
  bool negate = false;
  bool transpose_a = false;
  bool transpose_b = false;
};

/// Reads a constant that must be `off` or `on`.
bool take_switch(Decoder& d, int64_t off, int64_t on) {
  const int64_t value = d.immediate();
  if (value != off && value != on)
    d.reject(fmt::format("expected {} or {}, but found {}", off, on, value));
  return value == on;
}

void multiply(Decoder& d) {
  Product product;
  product.result = d.take_type({Type::f32, Type::f16});
  product.fp8 = Fp8::take(d);
  if (!product.fp8) {
    product.type = d.take_type({Type::f16, Type::bf16, Type::tf32});
    d.take_type({product.type});
  } else if (Fp8::take(d) != product.fp8) {
    d.reject("8-bit floats are simulated only in one format at a time");
  }
  const bool half = is_half(product.type) && !product.fp8;
  const unsigned depth = product.fp8 ? 32 : half ? 16 : 8;
  for (unsigned columns = tile_columns; columns <= 256; columns += tile_columns)
    if (d.take(fmt::format("m64n{}k{}", columns, depth)))
      product.columns = columns;
  if (!product.columns || (product.result == Type::f16 && product.type != Type::f16))
    d.reject("the shape and types do not go together");

  product.accumulators = d.results(product.columns * bytes_of(product.result) / 8, Type::b32);
  if (d.peek().kind == ptx::Operand::Kind::vector)
    product.fragment = d.sources(4, Type::b32);
  else
    product.a_descriptor = d.source(Type::b64);
  product.b_descriptor = d.source(Type::b64);
  product.accumulate = d.source(Type::pred);
  product.negate = take_switch(d, 1, -1);
  product.negate ^= take_switch(d, 1, -1);
  if (product.negate && product.fp8)
    d.reject("a negated product of 8-bit floats is not simulated");
  product.transpose_a = half && product.fragment.empty() && take_switch(d, 0, 1);
  product.transpose_b = half && take_switch(d, 0, 1);
  d.details.role = OpDetails::Role::wgmma;
  d.details.multiply_adds = tile_rows * product.columns * depth;
  d.emit_wide(std::move(product));
}

void warpgroup(Decoder& d) {
  if (const ptx::Target target = d.assembler().module().target; target.sm != 90 || !target.specific)
    d.reject("it needs .target sm_90a");
  take_aligned(d);
  d.assembler().program().uses_wgmma = true;
  enum Kind { mma_async, fence, commit_group, wait_group };
  const auto kind =
      static_cast<Kind>(d.choose({"mma_async", "fence", "commit_group", "wait_group"}));
  if (kind == mma_async)
    return multiply(d);
  d.emit([kind, keep = kind == wait_group ? d.immediate() : 0](Warp& warp, Mask mask) {
    require_warpgroup(warp, mask);
    if (kind == fence)
      warp.products.fence();
    else if (kind == commit_group)
      warp.products.commit();
    else
      warp.products.wait(warp, keep);
  });
}

} // namespace

void add_wgmma_opcodes(Opcodes& opcodes) {
  opcodes.emplace("wgmma", warpgroup);
}

} // namespace serra::sim
