// Instructions that exchange registers between the lanes of a warp.

#include "runtime/sim/isa/decoder.h"

#include <algorithm>

namespace serra::sim {
namespace {

constexpr uint32_t poisoned_word = poison * 0x01010101U;

/// Decodes the member mask that ends the operands.
Slot members(Decoder& d) {
  d.choose({"sync"});
  d.op.flow = Flow::collective;
  // No lane continues until all have arrived, which also orders their shared-memory accesses.
  d.emit([](Warp& warp, Mask) { warp.block().shared().synchronize(warp.index()); });
  return d.op.selector = d.source(Type::b32);
}

void shuffle(Decoder& d) {
  enum Mode { up, down, butterfly, index };
  const auto mode = static_cast<Mode>(d.choose({"up", "down", "bfly", "idx"}));
  const Type type = d.take_type({Type::b32});
  const auto [out, valid] = d.result_pair(type);
  const Slot a = d.source(type);
  const Slot b = d.source(type);
  const Slot c = d.source(type);
  d.emit_wide([=, group = members(d)](Warp& warp, Mask mask) {
    Lanes<uint32_t> values;
    Lanes<bool> in_range;
    for (int lane = 0; lane < static_cast<int>(warp_size); ++lane) {
      const int distance = warp.get<int>(b, lane) & 31;
      const int segment = warp.get<int>(c, lane) >> 8 & 31;
      const int limit = (lane & segment) | (warp.get<int>(c, lane) & 31 & ~segment);
      const int source = mode == up          ? lane - distance
                         : mode == down      ? lane + distance
                         : mode == butterfly ? lane ^ distance
                                             : (lane & segment) | (distance & ~segment);
      in_range[lane] = mode == up ? source >= limit : source <= limit;
      const int from = in_range[lane] ? source : lane;
      const bool present = (mask & warp.get<Mask>(group, lane)) >> from & 1;
      values[lane] = present ? warp.get<uint32_t>(a, from) : poisoned_word;
    }
    warp.put(out, values, mask);
    if (valid)
      warp.put(valid, in_range, mask);
  });
}

void vote(Decoder& d) {
  enum Mode { all, any, uniform, ballot };
  const auto mode = static_cast<Mode>(d.choose({"all", "any", "uni", "ballot"}));
  const Slot out = d.result(d.take_type({mode == ballot ? Type::b32 : Type::pred}));
  const Slot predicate = d.source(Type::pred);
  d.emit([=, group = members(d)](Warp& warp, Mask mask) {
    const Mask ayes = warp.where(predicate);
    for (const unsigned lane : LanesOf(mask)) {
      const Mask voters = warp.get<Mask>(group, lane) & mask;
      const Mask votes = ayes & voters;
      const bool carried =
          mode == any ? votes != 0 : votes == voters || (mode == uniform && !votes);
      warp.set(out, lane, mode == ballot ? votes : -uint32_t{carried});
    }
  });
}

void reduce(Decoder& d) {
  d.require_sm(80);
  enum Mode { add, min, max, bit_and, bit_or, bit_xor };
  const auto mode = static_cast<Mode>(d.choose({"add", "min", "max", "and", "or", "xor"}));
  const Type type = mode <= max ? d.take_type({Type::u32, Type::s32}) : d.take_type({Type::b32});
  const auto combine = [mode, flip = is_signed(type) ? 1U << 31 : 0](uint32_t a, uint32_t b) {
    const bool less = (a ^ flip) < (b ^ flip);
    return std::array{a + b, less ? a : b, less ? b : a, a & b, a | b, a ^ b}[mode];
  };
  const Slot out = d.result(type);
  const Slot in = d.source(type);
  d.emit([=, group = members(d)](Warp& warp, Mask mask) {
    for (Mask left = mask; left;) {
      const Mask team = warp.get<Mask>(group, first_lane(left)) & left;
      auto total = warp.get<uint32_t>(in, first_lane(team));
      for (const unsigned lane : LanesOf(team & (team - 1)))
        total = combine(total, warp.get<uint32_t>(in, lane));
      warp.broadcast(out, total, team);
      left &= ~team;
    }
  });
}

void match(Decoder& d) {
  const bool all = d.choose({"any", "all"});
  const Type type = d.take_type({Type::b32, Type::b64});
  const auto [out, agreed] = d.result_pair(Type::b32);
  const Slot in = d.source(type);
  d.emit([=, group = members(d)](Warp& warp, Mask mask) {
    Lanes<uint64_t> values;
    for (const unsigned lane : LanesOf(mask))
      values[lane] =
          type == Type::b64 ? warp.get<uint64_t>(in, lane) : warp.get<uint32_t>(in, lane);
    for (const unsigned lane : LanesOf(mask)) {
      const Mask team = warp.get<Mask>(group, lane) & mask;
      Mask same = 0;
      for (const unsigned other : LanesOf(team))
        same |= values[other] == values[lane] ? lane_bit[other] : 0;
      warp.set(out, lane, all && same != team ? 0 : same);
      warp.set(agreed, lane, -uint32_t{same == team});
    }
  });
}

void elect(Decoder& d) {
  d.require_sm(90);
  const auto [out, chosen] = d.result_pair(Type::b32);
  d.emit([=, group = members(d)](Warp& warp, Mask mask) {
    for (const unsigned lane : LanesOf(mask)) {
      const unsigned leader = first_lane(warp.get<Mask>(group, lane) & mask);
      warp.set(out, lane, leader);
      warp.set(chosen, lane, -uint32_t{lane == leader});
    }
  });
}

void active_mask(Decoder& d) {
  d.emit([out = d.result(d.take_type({Type::b32}))](Warp& warp, Mask mask) {
    warp.broadcast(out, mask, mask);
  });
}

} // namespace

void add_collective_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"shfl", shuffle},
      {"vote", vote},
      {"redux", reduce},
      {"match", match},
      {"elect", elect},
      {"activemask", active_mask},
  });
}

} // namespace serra::sim
