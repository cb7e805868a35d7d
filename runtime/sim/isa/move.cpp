// Moves between registers, packing and unpacking, and conversions between address spaces.

#include "runtime/sim/isa/elementwise.h"
#include "runtime/sim/isa/float_steps.h"

#include <chrono>

namespace serra::sim {
namespace {

using Kind = ptx::Operand::Kind;

Type element_type(Decoder& d, Type whole, size_t count) {
  for (const Type type : {Type::b8, Type::b16, Type::b32, Type::b64})
    if (bits_of(type) * count == bits_of(whole) && count <= 4)
      return type;
  d.reject(fmt::format("a .{} cannot be split in {}", name_of(whole), count));
}

void pack(Decoder& d, Type type, Slot out) {
  const size_t count = d.peek().elements.size();
  const Type element = element_type(d, type, count);
  const std::vector<Slot> in = d.sources(count, element);
  const unsigned bits = bits_of(element);
  if (count == 1)
    return copy(d, out, in[0], bits);
  if (bits == 8)
    return map<uint8_t, uint8_t, uint8_t, uint8_t>(
        d, out, {in[0], in[1], in[count - 2], in[count - 1]},
        [](uint32_t a, uint32_t b, uint32_t c, uint32_t e) {
          return a | b << 8 | c << 16 | e << 24;
        });
  for (Slot row = 0; row < bits_of(type) / 32; ++row) {
    if (bits == 32)
      copy(d, out + row, in[row], 32);
    else
      pack_halves(d, out + row, in[2 * row], in[2 * row + 1]);
  }
}

void unpack(Decoder& d, Type type) {
  const size_t count = d.peek().elements.size();
  const Type element = element_type(d, type, count);
  const std::vector<Slot> out = d.results(count, element);
  const Slot in = d.source(type);
  if (count == 1)
    return copy(d, out[0], in, bits_of(type));
  for (unsigned i = 0; i < count; ++i) {
    const unsigned start = i * bits_of(element);
    map<uint32_t>(d, out[i], {in + start / 32}, [start](uint32_t a) { return a >> start % 32; });
  }
}

/// Kernels only rely on clocks to advance, so these give the host's nanoseconds.
bool read_clock(Decoder& d, Type type, Slot out) {
  const std::string_view name = d.peek().name;
  if (name != "%clock" && name != "%clock64" && name != "%globaltimer")
    return false;
  d.next();
  with_bits(d, type, [&]<class T>(T) {
    d.emit([out](Warp& warp, Mask mask) {
      const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
      warp.broadcast(out, static_cast<T>(now.count()), mask);
    });
  });
  return true;
}

void move(Decoder& d) {
  const Type type = d.take_type();
  if (d.peek().kind == Kind::vector)
    return unpack(d, type);
  const Slot out = d.result(type);
  if (d.peek().kind == Kind::vector)
    return pack(d, type, out);
  if (read_clock(d, type, out))
    return;
  copy(d, out, d.source(type), bits_of(type));
  if (out != no_slot)
    d.details.role = OpDetails::Role::copy;
}

Space take_memory_space(Decoder& d) {
  const Space space = d.take_space();
  if (space == Space::generic)
    d.reject("expected a state space");
  return space;
}

void convert_address(Decoder& d) {
  const bool to_space = d.take("to");
  const uint64_t window = window_of(take_memory_space(d));
  d.take_type({Type::u64});
  elementwise<uint64_t>(
      d, [shift = to_space ? -window : window](uint64_t address) { return address + shift; });
}

void test_space(Decoder& d) {
  const Space space = take_memory_space(d);
  if (space == Space::constant)
    d.reject("constant addresses cannot be told from global ones");
  elementwise<uint64_t>(d, [space](uint64_t address) { return space_of(address) == space; });
}

/// A block is a cluster of one. Code may work out an address in another block and never use it, so
/// that is no fault, and gives an address that is out of bounds.
void map_to_block(Decoder& d) {
  d.require_sm(90);
  d.take("shared::cluster");
  with_bits(d, d.take_type({Type::u32, Type::u64}), [&]<class T>(T) {
    elementwise<T, uint32_t>(
        d, [](T address, uint32_t rank) -> T { return rank == 0 ? address : address | 1U << 24; });
  });
}

} // namespace

void add_move_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"mov", move},
      {"cvta", convert_address},
      {"isspacep", test_space},
      {"mapa", map_to_block},
  });
}

} // namespace serra::sim
