#include "runtime/sim/machine/async_work.h"

#include "runtime/sim/machine/block.h"

#include <algorithm>
#include <cstring>

namespace serra::sim {

void AsyncCopies::reset() {
  for (auto& copies : copies_)
    copies.clear();
  committed_ = {};
}

void AsyncCopies::add(unsigned lane, uint32_t address, uint32_t size) {
  copies_[lane].push_back({address, size, committed_[lane]});
}

void AsyncCopies::commit(Mask mask) {
  for (const unsigned lane : LanesOf(mask))
    ++committed_[lane];
}

void AsyncCopies::wait(Warp& warp, Mask mask, uint32_t keep) {
  for (const unsigned lane : LanesOf(mask)) {
    auto& copies = copies_[lane];
    auto copy = copies.begin();
    for (; copy != copies.end() && committed_[lane] - copy->group > keep; ++copy)
      warp.block().shared().finish_copy(warp, lane, copy->address, copy->size);
    copies.erase(copies.begin(), copy);
  }
}

std::vector<Mbarriers::Range> AsyncCopies::hand_over(unsigned lane) {
  std::vector<Mbarriers::Range> ranges;
  for (const Copy& copy : std::exchange(copies_[lane], {}))
    ranges.push_back({copy.address, copy.size});
  return ranges;
}

void AsyncStores::Store::write() const {
  if (!reduction) {
    std::copy_n(bytes.begin(), target.size(), target.begin());
    return;
  }
  const uint32_t size = reduction->element_bytes;
  for (size_t at = 0; at < target.size(); at += size) {
    uint64_t old = 0, value = 0;
    std::memcpy(&old, &target[at], size);
    std::memcpy(&value, &bytes[at], size);
    const uint64_t combined = reduction->combine(old, value);
    std::memcpy(&target[at], &combined, size);
  }
}

void AsyncStores::reset() {
  stores_.clear();
  committed_ = {};
}

void AsyncStores::add(Warp& warp, unsigned lane, uint32_t address, std::span<std::byte> target,
                      const Reduction* reduction) {
  SharedMemory& shared = warp.block().shared();
  shared.begin_async_read(warp, address);
  Store& store = stores_.emplace_back(
      Store{{}, target, reduction, address, warp.pc(), lane, committed_[lane]});
  std::memcpy(store.bytes.data(), shared.bytes(address), store.bytes.size());
}

void AsyncStores::commit(Mask mask) {
  for (const unsigned lane : LanesOf(mask))
    ++committed_[lane];
}

void AsyncStores::wait(Warp& warp, Mask mask, uint32_t keep, bool only_reads) {
  const auto is_due = [&](const Store& store) {
    return (mask & lane_bit[store.lane]) && committed_[store.lane] - store.group > keep;
  };
  for (Store& store : stores_) {
    if (is_due(store) && !std::exchange(store.is_read, true))
      warp.block().shared().finish_async_read(warp, store.address, store.pc);
    if (is_due(store) && !only_reads)
      store.write();
  }
  if (!only_reads && std::erase_if(stores_, is_due) > 0)
    warp.block().note_store();
}

void AsyncStores::finish(Warp& warp) {
  for (const Store& store : stores_) {
    if (!store.is_read)
      warp.fault(store.lane, CUDA_ERROR_LAUNCH_FAILED,
                 fmt::format("the block ends before the thread has waited for {}",
                             warp.block().program().describe(store.pc)));
    store.write();
  }
}

void AsyncProducts::reset(const Program& program) {
  products_.clear();
  registers_.assign(program.uses_wgmma ? program.rows : 0, {});
  fences_ = committed_ = finished_ = 0;
}

void AsyncProducts::add(Warp& warp, std::span<const Slot> accumulators,
                        std::span<const Slot> fragment, std::vector<uint32_t> chunks) {
  const uint32_t group = committed_ + 1;
  const auto claim = [&](Slot slot) -> Register& {
    Register& state = registers_[slot];
    if (fences_ < state.fences_needed)
      warp.fault(0, CUDA_ERROR_LAUNCH_FAILED,
                 "missing wgmma.fence: none has run since its registers were last written");
    state.claimed_at = warp.pc();
    return state;
  };
  for (const Slot slot : fragment) {
    if (registers_[slot].written_by_group > finished_)
      warp.fault(0, CUDA_ERROR_LAUNCH_FAILED,
                 "read before wgmma wait: operand A is the accumulator of an unfinished wgmma");
    claim(slot).read_by_group = group;
  }
  for (const Slot slot : accumulators)
    claim(slot).written_by_group = group;
  for (const uint32_t chunk : chunks)
    warp.block().shared().begin_async_read(warp, chunk);
  products_.push_back({std::move(chunks), warp.pc(), group});
}

void AsyncProducts::wait(Warp& warp, uint32_t keep) {
  finished_ = std::max(finished_, committed_ - std::min(committed_, keep));
  for (; !products_.empty() && products_.front().group <= finished_; products_.pop_front())
    for (const uint32_t chunk : products_.front().chunks)
      warp.block().shared().finish_async_read(warp, chunk, products_.front().pc);
}

void AsyncProducts::observe(const Warp& warp, Mask mask, const OpDetails& op) {
  if (op.role == OpDetails::Role::wgmma)
    return;
  // PTX registers are virtual, and compilers leave copies between them for ptxas to coalesce. A
  // copy is therefore another name for its source, and not an access.
  if (op.role == OpDetails::Role::copy) {
    registers_[op.writes[0]] = op.reads.empty() ? Register{} : registers_[op.reads[0]];
    return;
  }
  const auto report = [&](std::string_view access, const Register& state) {
    warp.fault(first_lane(mask), CUDA_ERROR_LAUNCH_FAILED,
               fmt::format("{} before wgmma wait: the register still belongs to {}", access,
                           warp.block().program().describe(state.claimed_at)));
  };
  for (const Slot slot : op.reads)
    if (registers_[slot].written_by_group > finished_)
      report("read", registers_[slot]);
  for (const Slot slot : op.writes) {
    Register& state = registers_[slot];
    if (std::max(state.written_by_group, state.read_by_group) > finished_)
      report("write", state);
    state.fences_needed = fences_ + 1;
  }
}

} // namespace serra::sim
