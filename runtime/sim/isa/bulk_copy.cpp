// Copies and reductions by the tensor memory accelerator: of a run of bytes, or of a tensor's box.

#include "runtime/sim/isa/memory.h"
#include "runtime/sim/machine/tensor_map.h"

#include <cstring>
#include <map>

namespace serra::sim {
namespace {

constexpr uint32_t chunk_bytes = 16, sector_bytes = 32;

/// Up to 16 bytes of global memory, and the place in shared memory that they fill the start of.
struct Chunk {
  uint32_t shared;
  uint64_t global;
  uint32_t size;
};

/// Together the chunks fill one range of shared memory.
struct Transfer {
  Mbarriers::Range range;
  uint64_t map = 0;
  Type type = Type::b8;
  std::vector<Chunk> chunks = {};
};

/// One operation for each type that it may meet, since a tensor's is known only when it runs.
class Reductions {
public:
  Reductions(Decoder& d, bool of_tensor);
  const Reduction& of(const Warp& warp, unsigned lane, const Transfer& transfer) const;

private:
  std::string problem(Type type) const {
    return fmt::format("there is no bulk reduction .{} of .{}", operation_, name_of(type));
  }

  std::string_view operation_;
  std::map<Type, Reduction> by_type_;
};

Reductions::Reductions(Decoder& d, bool of_tensor)
    : operation_(d.take_any({"add", "min", "max", "inc", "dec", "and", "or", "xor"})) {
  if (operation_.empty())
    d.reject("expected a reduction's operation");
  const auto allow = [&](Type type) {
    const auto reduction = bulk_reduction(type, operation_);
    return reduction && by_type_.emplace(type, *reduction).second;
  };
  if (of_tensor) {
    // The ISA lists f64 only for runs of bytes.
    using enum Type;
    for (const Type type : {u32, s32, u64, s64, f16, bf16, f32})
      allow(type);
    return;
  }
  const Type type = d.take_type();
  if (!allow(type))
    d.reject(problem(type));
  if (is_half(type) && operation_ == "add")
    d.choose({"noftz"});
}

const Reduction& Reductions::of(const Warp& warp, unsigned lane, const Transfer& transfer) const {
  const auto found = transfer.map ? by_type_.find(transfer.type) : by_type_.begin();
  if (found == by_type_.end())
    warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "bad tensor map: " + problem(transfer.type));
  return found->second;
}

void require_aligned(Warp& warp, unsigned lane, std::string_view what, uint64_t value,
                     uint32_t multiple) {
  if (value % multiple != 0)
    warp.fault(lane, CUDA_ERROR_MISALIGNED_ADDRESS,
               fmt::format("a bulk copy's {} is {:#x}, which is not a multiple of {}", what, value,
                           multiple));
}

void require_inside(Warp& warp, unsigned lane, uint32_t address, uint64_t size) {
  const SharedMemory& shared = warp.block().shared();
  if (size > shared.size() || !shared.contains(address, size))
    warp.fault(lane, CUDA_ERROR_ILLEGAL_ADDRESS,
               fmt::format("out-of-bounds bulk copy of {} bytes of shared memory: offset {} of {}",
                           size, static_cast<int32_t>(address - SharedMemory::base),
                           shared.size()));
}

Transfer run_of_bytes(Warp& warp, unsigned lane, uint32_t shared, uint64_t global, uint32_t size) {
  require_aligned(warp, lane, "shared address", shared, chunk_bytes);
  require_aligned(warp, lane, "global address", global, chunk_bytes);
  require_aligned(warp, lane, "size", size, chunk_bytes);
  require_inside(warp, lane, shared, size);
  Transfer transfer{{shared, size}};
  for (uint32_t at = 0; at < size; at += chunk_bytes)
    transfer.chunks.push_back({shared + at, global + at, chunk_bytes});
  return transfer;
}

TensorMap read_map(Warp& warp, unsigned lane, uint64_t address, size_t rank) {
  require_aligned(warp, lane, "tensor map", address, 64);
  if (space_of(address) == Space::shared || space_of(address) == Space::local)
    warp.fault(lane, CUDA_ERROR_INVALID_ADDRESS_SPACE,
               "a tensor map must be a parameter, or in global memory");
  if (warp.block().unfenced_maps.contains(address))
    warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED,
               "missing fence.proxy.tensormap: none has acquired the map since it was written");
  TensorMap map{};
  std::memcpy(&map, read_generic(warp, lane, address, TensorMap::bytes), sizeof map);
  std::string problem = map.problem();
  if (problem.empty() && map.rank() != rank)
    problem = fmt::format("it has {} axes, but the copy has {}", map.rank(), rank);
  if (!problem.empty())
    warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "bad tensor map: " + problem);
  return map;
}

Transfer box_of_tensor(Warp& warp, unsigned lane, uint32_t shared, uint64_t address,
                       std::span<const Slot> position, bool stores) {
  const TensorMap map = read_map(warp, lane, address, position.size());
  const int64_t width = map.element_bytes();
  std::array<int64_t, TensorMap::max_rank> start{};
  uint64_t rows = 1;
  for (unsigned axis = 0; axis < map.rank(); ++axis) {
    start[axis] = warp.get<int32_t>(position[axis], lane);
    rows *= axis ? map.box[axis] : 1;
    if (stores && start[axis] < 0)
      warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                 fmt::format("a bulk store starts at the negative coordinate {}", start[axis]));
  }
  const uint32_t row_bytes = map.box[0] * width;
  require_aligned(warp, lane, "first column's offset", start[0] * width, chunk_bytes);
  require_aligned(warp, lane, "shared address", shared, 8 * map.span());
  require_inside(warp, lane, shared, rows * row_bytes);

  Transfer transfer{{shared, static_cast<uint32_t>(rows * row_bytes)}, address, map.element_type()};
  transfer.chunks.reserve(transfer.range.size / chunk_bytes);
  for (uint64_t row = 0; row < rows; ++row) {
    uint64_t first = map.address, rest = row;
    bool is_inside = true;
    for (unsigned axis = 1; axis < map.rank(); rest /= map.box[axis++]) {
      const uint64_t at = start[axis] + rest % map.box[axis];
      is_inside &= at < map.sizes[axis];
      first += at * map.strides[axis - 1];
    }
    for (uint32_t offset = 0; offset < row_bytes; offset += chunk_bytes) {
      const int64_t at = start[0] * width + offset;
      const int64_t left =
          is_inside && at >= 0 ? static_cast<int64_t>(map.sizes[0]) * width - at : 0;
      const uint32_t place = shared + row * row_bytes + offset;
      transfer.chunks.push_back({place ^ ((place >> 7) % (map.span() / chunk_bytes)) * chunk_bytes,
                                 first + at,
                                 static_cast<uint32_t>(std::clamp<int64_t>(left, 0, chunk_bytes))});
    }
  }
  return transfer;
}

void count_traffic(Warp& warp, const Transfer& transfer) {
  SerraSimCounters& counters = warp.block().counters(warp.pc());
  uint64_t latest = 0, bytes = 0;
  for (const auto& [shared, global, size] : transfer.chunks) {
    bytes += size;
    if (size > 0 && std::exchange(latest, global / sector_bytes) != global / sector_bytes)
      ++counters.globalSectors;
  }
  counters.minimumGlobalSectors += align_up(bytes, sector_bytes) / sector_bytes;
}

void load(Warp& warp, unsigned lane, const Transfer& transfer, uint32_t barrier) {
  for (const auto& [shared, global, size] : transfer.chunks) {
    std::array<std::byte, chunk_bytes> bytes{};
    if (size > 0)
      std::memcpy(bytes.data(), global_bytes(warp, lane, global, size, Intent::read), size);
    warp.block().shared().write(warp, lane, shared, bytes.data(), chunk_bytes,
                                SharedMemory::Manner::bulk);
  }
  warp.block().mbarriers().add_bulk(warp, lane, barrier, transfer.range, transfer.map);
}

void store(Warp& warp, unsigned lane, const Transfer& transfer, const Reduction* reduction) {
  for (const auto& [shared, global, size] : transfer.chunks)
    warp.stores.add(warp, lane, shared,
                    {size ? global_bytes(warp, lane, global, size, Intent::write) : nullptr, size},
                    reduction);
}

void start(Decoder& d, bool reduces) {
  const unsigned rank = d.take("tensor") ? d.choose({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  if (rank)
    d.take("tile");
  const bool stores = d.take_space() == Space::global, has_policy = d.take("L2::cache_hint");
  if (d.take_space() != (stores ? Space::shared : Space::global))
    d.reject("expected a copy between shared and global memory");
  d.choose({stores ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  if (reduces && !stores)
    d.reject("expected a reduction into global memory");
  const auto reductions = reduces ? std::optional(Reductions(d, rank > 0)) : std::nullopt;

  Address shared, global;
  std::vector<Slot> position;
  if (!stores)
    shared = d.address(Space::shared);
  if (rank)
    std::tie(global, position) = d.tensor_address(rank);
  else
    global = d.address(Space::global);
  if (stores)
    shared = d.address(Space::shared);
  const Slot size = rank ? no_slot : d.source(Type::u32);
  const Address barrier = stores ? Address() : d.address(Space::shared);
  if (has_policy)
    d.source(Type::b64);

  d.emit([=](Warp& warp, Mask mask) {
    const Lanes<uint64_t> near = shared.evaluate(warp), far = global.evaluate(warp);
    for (const unsigned lane : LanesOf(mask)) {
      const Transfer transfer =
          rank ? box_of_tensor(warp, lane, near[lane], far[lane], position, stores)
               : run_of_bytes(warp, lane, near[lane], far[lane], warp.get<uint32_t>(size, lane));
      count_traffic(warp, transfer);
      if (stores)
        store(warp, lane, transfer, reductions ? &reductions->of(warp, lane, transfer) : nullptr);
      else
        load(warp, lane, transfer, locate_mbarriers(warp, lane_bit[lane], barrier)[lane]);
    }
  });
}

} // namespace

void bulk_copy(Decoder& d) {
  d.require_sm(90);
  if (d.take("commit_group"))
    return d.emit([](Warp& warp, Mask mask) { warp.stores.commit(mask); });
  if (!d.take("wait_group"))
    return start(d, false);
  const bool only_reads = d.take("read");
  d.emit([only_reads, keep = d.immediate()](Warp& warp, Mask mask) {
    warp.stores.wait(warp, mask, keep, only_reads);
  });
}

void bulk_reduce(Decoder& d) {
  d.require_sm(90);
  d.choose({"bulk"});
  start(d, true);
}

} // namespace serra::sim
