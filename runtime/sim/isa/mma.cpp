// A warp's matrix instructions: `mma`, and the loads and stores of its fragments.

#include "runtime/sim/isa/fp8.h"

#include <algorithm>
#include <cstring>

namespace serra::sim {
namespace {

using Manner = SharedMemory::Manner;
constexpr uint32_t row_bytes = 16;

/// The sum of the products of the bytes in row `row` of one block and row `column` of another.
int32_t product_of_rows(Row left, unsigned row, Row right, unsigned column) {
  const auto a = std::bit_cast<std::array<int8_t, 8 * row_bytes>>(left);
  const auto b = std::bit_cast<std::array<int8_t, 8 * row_bytes>>(right);
  int32_t sum = 0;
  for (unsigned k = 0; k < row_bytes; ++k)
    sum += a[row * row_bytes + k] * b[column * row_bytes + k];
  return sum;
}

/// The registers of `d = a * b + c`, in which `b` has `blocks` and `a` twice as many.
struct Operands {
  Operands(Decoder& d, Type result, unsigned depth, unsigned blocks)
      : out(d.results(result == Type::f16 ? 2 : 4, Type::b32)), a(d.sources(2 * blocks, Type::b32)),
        b(d.sources(blocks, Type::b32)),
        c(d.sources(out.size(), result == Type::f16 ? Type::b32 : result)) {
    d.details.role = OpDetails::Role::mma;
    d.details.multiply_adds = tile_rows * tile_columns * depth;
  }

  std::vector<Slot> out, a, b, c;
};

/// The sums wrap, unless `.satfinite` clamps them.
void multiply_bytes(Decoder& d, unsigned depth) {
  const bool saturates = d.take("satfinite");
  d.take_type({Type::s8});
  d.take_type({Type::s8});
  d.take_type({Type::s32});
  if (depth != 2 * row_bytes)
    d.reject("s8 is simulated only in the shape m16n8k32");
  d.require_sm(80);
  d.emit_wide([=, operands = Operands(d, Type::s32, depth, 2)](Warp& warp, Mask mask) {
    const auto& [out, a, b, c] = operands;
    warp.require_all_lanes(mask);
    std::array<Lanes<uint32_t>, 4> sums;
    for (unsigned i = 0; i < 4; ++i) {
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        int64_t sum = static_cast<int32_t>(warp.row(c[i])[lane]);
        for (unsigned block = 0; block < 2; ++block)
          sum += product_of_rows(warp.row(a[2 * block + i / 2]), lane / 4, warp.row(b[block]),
                                 lane % 4 * 2 + i % 2);
        sums[i][lane] = saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
      }
    }
    for (unsigned i = 0; i < 4; ++i)
      warp.put(out[i], sums[i], all_lanes);
  });
}

void multiply_fp8(Decoder& d, Fp8 format, unsigned depth) {
  if (Fp8::take(d) != format || depth != 2 * row_bytes)
    d.reject("8-bit floats are simulated only in one format at a time, and in the shape m16n8k32");
  d.take_type({Type::f32});
  d.require_sm(89);
  d.emit_wide([=, operands = Operands(d, Type::f32, depth, 2)](Warp& warp, Mask mask) {
    const auto& [out, a, b, c] = operands;
    warp.require_all_lanes(mask);
    Accumulators sums;
    sums.load(warp, c.data(), Type::f32);
    format.multiply(sums, {warp.row(a[0]), warp.row(a[1]), warp.row(a[2]), warp.row(a[3])},
                    {warp.row(b[0]), warp.row(b[1])});
    sums.store(warp, out.data(), Type::f32);
  });
}

void multiply(Decoder& d) {
  take_aligned(d);
  const unsigned depth = 4U << d.choose({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  d.choose({"row"});
  d.choose({"col"});
  const Type result = d.take_type({Type::f32, Type::f16, Type::s32});
  if (result == Type::s32)
    return multiply_bytes(d, depth);
  if (const std::optional<Fp8> format = result == Type::f32 ? Fp8::take(d) : std::nullopt)
    return multiply_fp8(d, *format, depth);
  const Type type = d.take_type({Type::f16, Type::bf16, Type::tf32});
  d.take_type({type});
  d.take_type({result});
  const unsigned blocks = depth * bytes_of(type) / row_bytes;
  if ((blocks != 1 && blocks != 2) || (result == Type::f16 && type != Type::f16))
    d.reject("the shape and types do not go together");
  d.require_sm(type == Type::f16 && depth == 8 ? 75 : 80);
  d.emit_wide([=, operands = Operands(d, result, depth, blocks)](Warp& warp, Mask mask) {
    const auto& [out, a, b, c] = operands;
    warp.require_all_lanes(mask);
    MatrixA left;
    MatrixB right;
    Accumulators sums;
    for (unsigned i = 0; i < a.size(); ++i)
      left.set(i, Block8(warp.row(a[i]), type));
    for (unsigned i = 0; i < b.size(); ++i)
      right.set(i, warp.row(b[i]), type);
    sums.load(warp, c.data(), result);
    sums.add_product(left, right, depth);
    sums.store(warp, out.data(), result);
  });
}

/// What `ldmatrix` and `stmatrix` have in common. Lane 8i + r names row r of block i.
struct BlockTransfer {
  explicit BlockTransfer(Decoder& d)
      : count(1U << d.choose({"x1", "x2", "x4"})), transpose(d.take("trans")),
        space(d.take_space()) {
    take_aligned(d);
    d.choose({"m8n8"});
    d.take_type({Type::b16});
    if (space != Space::shared && space != Space::generic)
      d.reject("the matrix must be in shared memory");
  }

  Access rows(Warp& warp, Mask mask, const Address& address, Intent intent) const {
    warp.require_all_lanes(mask);
    const Mask lanes = all_lanes >> (warp_size - 8 * count);
    Access access(warp, lanes, address, row_bytes, intent);
    if (const Mask outside = lanes & ~access.shared)
      warp.fault(first_lane(outside), CUDA_ERROR_INVALID_ADDRESS_SPACE,
                 "the address is not in shared memory");
    return access;
  }

  unsigned count;
  bool transpose;
  Space space;
};

void load_matrix(Decoder& d) {
  d.require_sm(75);
  const BlockTransfer transfer(d);
  const auto out = d.results(transfer.count, Type::b32);
  d.emit([=, address = d.address(transfer.space)](Warp& warp, Mask mask) {
    const Access access = transfer.rows(warp, mask, address, Intent::read);
    for (unsigned block = 0; block < transfer.count; ++block) {
      Lanes<uint32_t>& words = warp.row(out[block]);
      for (unsigned row = 0; row < 8; ++row) {
        const unsigned lane = 8 * block + row;
        warp.block().shared().read(warp, lane, access.address[lane], row_bytes, Manner::collective);
        std::memcpy(&words[4 * row], access.host[lane], row_bytes);
      }
      if (transfer.transpose)
        words = transposed(words);
    }
  });
}

void store_matrix(Decoder& d) {
  d.require_sm(90);
  const BlockTransfer transfer(d);
  const Address address = d.address(transfer.space);
  d.emit([=, in = d.sources(transfer.count, Type::b32)](Warp& warp, Mask mask) {
    const Access access = transfer.rows(warp, mask, address, Intent::write);
    for (unsigned block = 0; block < transfer.count; ++block) {
      const Lanes<uint32_t>& fragment = warp.row(in[block]);
      const Lanes<uint32_t> words = transfer.transpose ? transposed(fragment) : fragment;
      for (unsigned row = 0; row < 8; ++row)
        warp.block().shared().write(warp, 8 * block + row, access.address[8 * block + row],
                                    &words[4 * row], row_bytes, Manner::collective);
    }
    warp.block().note_store();
  });
}

void move_matrix(Decoder& d) {
  take_aligned(d);
  d.choose({"m8n8"});
  d.choose({"trans"});
  d.take_type({Type::b16});
  const Slot out = d.result(Type::b32);
  d.emit([out, in = d.source(Type::b32)](Warp& warp, Mask mask) {
    warp.require_all_lanes(mask);
    warp.put(out, transposed(warp.row(in)), mask);
  });
}

} // namespace

void add_mma_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"mma", multiply},
      {"ldmatrix", load_matrix},
      {"stmatrix", store_matrix},
      {"movmatrix", move_matrix},
  });
}

} // namespace serra::sim
