// Loads, stores, asynchronous copies and fences.

#include "runtime/sim/isa/memory.h"

#include <algorithm>
#include <cstring>

namespace serra::sim {

bool take_ordering(Decoder& d) {
  d.take_any({"cta", "cluster", "gpu", "sys"});
  d.take("weak");
  return !d.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"}).empty();
}

bool take_cache_hints(Decoder& d) {
  d.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
              "L1::no_allocate"});
  d.take_any({"L2::64B", "L2::128B", "L2::256B"});
  return d.take("L2::cache_hint");
}

namespace {

using Manner = SharedMemory::Manner;
constexpr uint32_t max_access_bytes = 16;

/// What `ld` and `st` have in common.
struct Transfer {
  explicit Transfer(Decoder& d)
      : manner(take_ordering(d) ? Manner::strong : Manner::plain), has_policy(take_cache_hints(d)),
        space(d.take_space()), count(d.take_vector()), type(d.take_type()),
        size(count * bytes_of(type)) {
    if (size == 0 || size > max_access_bytes)
      d.reject(fmt::format("an access of {} bytes is not supported", size));
  }

  /// Calls `visit` with the host integer of an element.
  template <class F>
  void with_element(F visit) const {
    if (bytes_of(type) == 1)
      is_signed(type) ? visit(int8_t{}) : visit(uint8_t{});
    else if (bytes_of(type) == 2)
      is_signed(type) ? visit(int16_t{}) : visit(uint16_t{});
    else
      bytes_of(type) == 4 ? visit(uint32_t{}) : visit(uint64_t{});
  }

  Manner manner;
  bool has_policy;
  Space space;
  unsigned count;
  Type type;
  uint32_t size;
};

template <class T>
T read_as(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

/// The offset of a sound read of a kernel parameter by name, which is the same in every lane.
std::optional<uint64_t> uniform_parameter(Decoder& d, uint32_t size) {
  const ptx::Operand& operand = d.peek();
  if (operand.kind != ptx::Operand::Kind::address)
    return std::nullopt;
  const auto symbol = d.assembler().find_symbol(operand.elements[0].name);
  if (!symbol || symbol->space != Space::param || size > symbol->bytes ||
      operand.value > symbol->bytes - size || (symbol->offset + operand.value) % size != 0)
    return std::nullopt;
  return symbol->offset + operand.value;
}

void load(Decoder& d) {
  const Transfer transfer(d);
  if (transfer.space == Space::global)
    d.take("nc");
  const std::vector<Slot> out = d.results(transfer.count, transfer.type, Fit::at_least);
  const auto parameter = uniform_parameter(d, transfer.size);
  const Address address = d.address(transfer.space);
  if (transfer.has_policy)
    d.source(Type::b64);

  transfer.with_element([&]<class T>(T) {
    if (parameter)
      return d.emit([out, offset = *parameter](Warp& warp, Mask mask) {
        const std::byte* bytes = warp.block().launch().parameters.data() + offset;
        for (size_t i = 0; i < out.size(); ++i)
          warp.broadcast(out[i], read_as<T>(bytes + i * sizeof(T)), mask);
      });
    d.emit([=](Warp& warp, Mask mask) {
      const Access access(warp, mask, address, transfer.size, Intent::read);
      for (const unsigned lane : LanesOf(access.shared))
        warp.block().shared().read(warp, lane, access.address[lane], transfer.size,
                                   transfer.manner);
      Lanes<T> values{};
      for (size_t i = 0; i < out.size(); ++i) {
        for_each_lane(mask, [&](unsigned lane) {
          values[lane] = read_as<T>(access.host[lane] + i * sizeof(T));
        });
        warp.put(out[i], values, mask);
      }
    });
  });
}

void store(Decoder& d) {
  const Transfer transfer(d);
  const Address address = d.address(transfer.space);
  if (address.space == Space::constant || address.space == Space::param)
    d.reject("the memory is read-only");
  const std::vector<Slot> in = d.sources(transfer.count, transfer.type, Fit::at_least);
  if (transfer.has_policy)
    d.source(Type::b64);
  d.note_store(address.space, transfer.size);

  transfer.with_element([&]<class T>(T) {
    d.emit([=](Warp& warp, Mask mask) {
      const Access access(warp, mask, address, transfer.size, Intent::write);
      for (size_t i = 0; i < in.size(); ++i) {
        Lanes<T> values;
        for (unsigned lane = 0; lane < warp_size; ++lane)
          values[lane] = warp.get<T>(in[i], lane);
        for_each_lane(mask & ~access.shared, [&](unsigned lane) {
          std::memcpy(access.host[lane] + i * sizeof(T), &values[lane], sizeof(T));
        });
      }
      for (const unsigned lane : LanesOf(access.shared)) {
        std::array<T, max_access_bytes / sizeof(T)> values;
        for (size_t i = 0; i < in.size(); ++i)
          values[i] = warp.get<T>(in[i], lane);
        warp.block().shared().write(warp, lane, access.address[lane], values.data(), transfer.size,
                                    transfer.manner);
      }
      warp.block().note_store();
    });
  });
}

void start_copy(Decoder& d) {
  const bool bypasses_l1 = d.choose({"ca", "cg"});
  const bool has_policy = take_cache_hints(d);
  if (d.take_space() != Space::shared || d.take_space() != Space::global)
    d.reject("expected .shared.global");
  const Address to = d.address(Space::shared);
  const Address from = d.address(Space::global);
  const int64_t size = d.immediate();
  if (size != 16 && (bypasses_l1 || (size != 4 && size != 8)))
    d.reject(fmt::format("a copy of {} bytes is not allowed", size));
  d.note_store(Space::shared, size);

  Slot length = d.constant(size);
  Slot ignore = d.constant(0);
  if (d.instruction().operands.size() > 3U + has_policy) {
    const auto named = d.assembler().find_register(d.peek());
    const bool predicate = named && named->bits == 1;
    (predicate ? ignore : length) = d.source(predicate ? Type::pred : Type::u32);
  }
  if (has_policy)
    d.source(Type::b64);

  d.emit([=, size = static_cast<uint32_t>(size)](Warp& warp, Mask mask) {
    Lanes<uint32_t> lengths;
    Mask reading = 0;
    for (const unsigned lane : LanesOf(mask)) {
      lengths[lane] = warp.get<bool>(ignore, lane) ? 0 : warp.get<uint32_t>(length, lane);
      reading |= lengths[lane] ? lane_bit[lane] : 0;
      if (lengths[lane] > size)
        warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   fmt::format("a source of {} bytes in a copy of {}", lengths[lane], size));
    }
    const Access source(warp, reading, from, size, Intent::read, &lengths);
    const Access target(warp, mask, to, size, Intent::write);
    for (const unsigned lane : LanesOf(mask)) {
      std::array<std::byte, max_access_bytes> bytes{};
      if (lengths[lane])
        std::memcpy(bytes.data(), source.host[lane], lengths[lane]);
      warp.block().shared().write(warp, lane, target.address[lane], bytes.data(), size,
                                  Manner::copied);
      warp.copies.add(lane, target.address[lane], size);
    }
    warp.block().note_store();
  });
}

void async_copy(Decoder& d) {
  d.choose({"async"});
  d.require_sm(80);
  if (d.take("reduce"))
    bulk_reduce(d);
  else if (d.take("bulk"))
    bulk_copy(d);
  else if (d.take("mbarrier"))
    arrive_after_copies(d);
  else if (d.take("commit_group"))
    d.emit([](Warp& warp, Mask mask) { warp.copies.commit(mask); });
  else if (d.take("wait_group"))
    d.emit([keep = d.immediate()](Warp& warp, Mask mask) { warp.copies.wait(warp, mask, keep); });
  else if (d.take("wait_all"))
    d.emit([](Warp& warp, Mask mask) {
      warp.copies.commit(mask);
      warp.copies.wait(warp, mask, 0);
    });
  else
    start_copy(d);
}

void fence(Decoder& d) {
  if (!d.take("proxy")) {
    d.take("mbarrier_init");
    take_ordering(d);
    return;
  }
  d.require_sm(90);
  if (d.take("tensormap::generic"))
    return tensor_map_fence(d);
  d.choose({"async"});
  if (d.take_space() != Space::global)
    d.emit([](Warp& warp, Mask) { warp.block().shared().fence_async_proxy(warp.index()); });
}

void prefetch(Decoder& d) {
  d.choose({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
  d.address(d.take_space());
}

void create_policy(Decoder& d) {
  d.choose({"fractional"});
  d.choose({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  d.take_any({"L2::evict_first", "L2::evict_unchanged"});
  d.result(d.take_type({Type::b64}));
  if (d.more())
    d.source(Type::f32);
}

} // namespace

void add_memory_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"ld", load},
      {"ldu", load},
      {"st", store},
      {"cp", async_copy},
      {"fence", fence},
      {"membar", [](Decoder& d) { d.choose({"cta", "gl", "sys"}); }},
      {"prefetch", prefetch},
      {"createpolicy", create_policy},
  });
}

} // namespace serra::sim
