// `atom`, `red` and the arithmetic of bulk reductions. The lanes of a warp apply theirs in order.

#include "runtime/sim/isa/half.h"
#include "runtime/sim/isa/memory.h"

#include <algorithm>
#include <cfloat>
#include <cstring>

namespace serra::sim {
namespace {

/// The new value from the old one and the operands, all zero-extended.
using Update = std::function<uint64_t(uint64_t old, uint64_t b, uint64_t c, bool in_shared)>;

float flushed(float value) {
  return std::fabs(value) < FLT_MIN ? std::copysign(0.0F, value) : value;
}

Update half_update(Type type, std::string_view operation) {
  const auto one = [operation, bfloat = is_bfloat(type)](uint16_t x, uint16_t y) -> uint64_t {
    const float a = bfloat ? from_bf16(x) : from_f16(x);
    const float b = bfloat ? from_bf16(y) : from_f16(y);
    const float value = operation == "add"   ? a + b
                        : operation == "min" ? std::fmin(a, b)
                                             : std::fmax(a, b);
    return bfloat ? to_bf16(value) : to_f16(value);
  };
  return [one](uint64_t old, uint64_t b, uint64_t, bool) {
    return one(old, b) | one(old >> 16, b >> 16) << 16;
  };
}

void check_float_operation(Decoder& d, Type type, std::string_view operation, bool vector) {
  const bool extremum = operation == "min" || operation == "max";
  if (operation != "add" && !(extremum && vector && is_half(type)))
    d.reject(fmt::format("there is no floating-point .{}", operation));
  if (is_half(type)) {
    d.choose({"noftz"});
    d.require_sm(is_bfloat(type) ? 90 : 70);
  }
}

Update float_update(Type type, std::string_view operation) {
  if (is_half(type))
    return half_update(type, operation);
  if (type == Type::f64)
    return [](uint64_t old, uint64_t b, uint64_t, bool) {
      return std::bit_cast<uint64_t>(std::bit_cast<double>(old) + std::bit_cast<double>(b));
    };
  // The adders of global memory flush subnormals, and those of shared memory do not.
  return [](uint32_t old, uint32_t b, uint64_t, bool in_shared) {
    const auto x = std::bit_cast<float>(old);
    const auto y = std::bit_cast<float>(b);
    return std::bit_cast<uint32_t>(in_shared ? x + y : flushed(flushed(x) + flushed(y)));
  };
}

Update integer_update(Type type, std::string_view operation) {
  const auto binary = [](auto function) {
    return [=](uint64_t old, uint64_t b, uint64_t, bool) -> uint64_t { return function(old, b); };
  };
  // Flipping the sign bit orders signed values as unsigned ones.
  const uint64_t flip = is_signed(type) ? uint64_t{1} << (bits_of(type) - 1) : 0;
  if (operation == "add")
    return binary(std::plus());
  if (operation == "and")
    return binary(std::bit_and());
  if (operation == "or")
    return binary(std::bit_or());
  if (operation == "xor")
    return binary(std::bit_xor());
  if (operation == "min")
    return binary([flip](uint64_t a, uint64_t b) { return std::min(a ^ flip, b ^ flip) ^ flip; });
  if (operation == "max")
    return binary([flip](uint64_t a, uint64_t b) { return std::max(a ^ flip, b ^ flip) ^ flip; });
  if (operation == "inc")
    return binary([](uint64_t a, uint64_t b) { return a >= b ? 0 : a + 1; });
  if (operation == "dec")
    return binary([](uint64_t a, uint64_t b) { return a == 0 || a > b ? b : a - 1; });
  if (operation == "exch")
    return binary([](uint64_t, uint64_t b) { return b; });
  return [](uint64_t old, uint64_t b, uint64_t c, bool) { return old == b ? c : old; };
}

Update update_of(Type type, std::string_view operation) {
  return is_float(type) ? float_update(type, operation) : integer_update(type, operation);
}

bool has_bulk_reduction(Type type, std::string_view operation) {
  using enum Type;
  const auto is_any = [type](std::initializer_list<Type> types) {
    return std::ranges::count(types, type) > 0;
  };
  if (operation == "add")
    return is_any({u32, s32, u64, f16, bf16, f32, f64});
  if (operation == "min" || operation == "max")
    return is_any({u32, s32, u64, s64, f16, bf16});
  if (operation == "inc" || operation == "dec")
    return type == u32;
  // A tensor map has no untyped elements, so its integers stand for them.
  return is_any({b32, b64, u32, s32, u64, s64});
}

struct Atomic {
  void operator()(Warp& warp, Mask mask) const {
    const uint32_t size = bytes * operands.size();
    const Access access(warp, mask, address, size, Intent::write);
    for (const unsigned lane : LanesOf(mask))
      for (size_t i = 0; i < operands.size(); ++i)
        apply(warp, access, lane, i);
  }

  void apply(Warp& warp, const Access& access, unsigned lane, size_t element) const {
    const auto operand = [&](Slot slot) -> uint64_t {
      return bytes == 8   ? warp.get<uint64_t>(slot, lane)
             : bytes == 4 ? warp.get<uint32_t>(slot, lane)
                          : warp.get<uint16_t>(slot, lane);
    };
    const auto manner = replacement ? SharedMemory::Manner::swap : SharedMemory::Manner::strong;
    SharedMemory& shared = warp.block().shared();
    const bool in_shared = access.shared & lane_bit[lane];
    std::byte* host = access.host[lane] + element * bytes;
    uint64_t old = 0;
    std::memcpy(&old, host, bytes);
    const uint64_t updated =
        update(old, operand(operands[element]), operand(replacement), in_shared);
    if (std::memcmp(host, &updated, bytes) != 0)
      warp.block().note_store();
    if (in_shared) {
      const uint32_t at = access.address[lane] + element * bytes;
      shared.read(warp, lane, at, bytes, manner);
      shared.write(warp, lane, at, &updated, bytes, manner);
    } else {
      std::memcpy(host, &updated, bytes);
    }
    if (bytes == 8)
      warp.set(results[element], lane, old);
    else
      warp.set(results[element], lane, static_cast<uint32_t>(old));
  }

  uint32_t bytes;
  Update update;
  std::vector<Slot> results;
  Address address;
  std::vector<Slot> operands;
  Slot replacement;
};

template <bool returns>
void atomic(Decoder& d) {
  take_ordering(d);
  const bool has_policy = d.take("L2::cache_hint");
  const Space space = d.take_space();
  const unsigned count = d.take_vector();
  const Type type = d.take_type();
  const std::string_view operation =
      d.take_any({"add", "and", "or", "xor", "min", "max", "inc", "dec", "exch", "cas"});
  if (operation.empty() || bits_of(type) < 16 || count * bytes_of(type) > 16)
    d.reject("unknown instruction");
  if (space != Space::generic && space != Space::global && space != Space::shared)
    d.reject("only global and shared memory have atomics");
  if (count > 1)
    d.require_sm(90);
  if (is_float(type))
    check_float_operation(d, type, operation, count > 1);
  d.note_store(space, bytes_of(type));
  d.emit(Atomic{
      bytes_of(type),
      update_of(type, operation),
      returns ? d.results(count, type) : std::vector(count, no_slot),
      d.address(space),
      d.sources(count, type),
      operation == "cas" ? d.source(type) : no_slot,
  });
  if (has_policy)
    d.source(Type::b64);
}

} // namespace

std::optional<Reduction> bulk_reduction(Type type, std::string_view operation) {
  if (!has_bulk_reduction(type, operation))
    return std::nullopt;
  const auto combine = [update = update_of(type, operation)](uint64_t old, uint64_t value) {
    return update(old, value, 0, false);
  };
  return Reduction{bytes_of(type), combine};
}

void add_atomic_opcodes(Opcodes& opcodes) {
  opcodes.insert({{"atom", atomic<true>}, {"red", atomic<false>}});
}

} // namespace serra::sim
