#include "runtime/sim/machine/global_memory.h"

#include "runtime/sim/error.h"
#include "runtime/sim/machine/lanes.h"
#include "runtime/sim/ptx/type.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <sys/mman.h>

namespace serra::sim {
namespace {

constexpr size_t mapped_bytes = size_t{1} << 22;
constexpr std::align_val_t alignment{256};

std::byte* reserve(size_t size) {
  if (size < mapped_bytes)
    return static_cast<std::byte*>(::operator new(size, alignment));
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED)
    fail(CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", size);
  return static_cast<std::byte*>(pages);
}

} // namespace

Allocation::Allocation(Kind kind, int device, uint64_t address, size_t size, std::byte* host)
    : kind_(kind), device_(device), address_(address), size_(size),
      data_(host ? host : reserve(size)) {
  if (host_visible())
    address_ = reinterpret_cast<uint64_t>(data_);
  else if (size >= mapped_bytes)
    owed_.assign(align_up(size, chunk_bytes) / chunk_bytes, poison);
  if (!host && owed_.empty())
    std::memset(data_, poison, size);
}

Allocation::~Allocation() {
  if (kind_ == Kind::registered)
    return;
  if (size_ < mapped_bytes)
    ::operator delete(data_, alignment);
  else
    munmap(data_, size_);
}

void Allocation::settle(size_t offset, size_t size) {
  for (size_t chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size; ++chunk) {
    if (owed_[chunk] == settled)
      continue;
    const size_t start = chunk * chunk_bytes;
    std::memset(data_ + start, owed_[chunk], std::min(chunk_bytes, size_ - start));
    owed_[chunk] = settled;
  }
}

void Allocation::fill(uint64_t address, size_t size, uint8_t value) {
  while (size > 0) {
    const size_t offset = address - address_;
    const size_t part = std::min(size, chunk_bytes - offset % chunk_bytes);
    if (!owed_.empty() && part == chunk_bytes)
      owed_[offset / chunk_bytes] = value;
    else
      std::memset(bytes(address, part), value, part);
    address += part;
    size -= part;
  }
}

Allocation& GlobalMemory::allocate(Allocation::Kind kind, size_t size, int device, void* host) {
  auto allocation = std::make_unique<Allocation>(kind, device, next_address_, size,
                                                 static_cast<std::byte*>(host));
  next_address_ += align_up(size, 1 << 20) + gap;
  used_[device] += allocation->on_device() ? size : 0;
  auto& entry = allocations_[allocation->address()];
  entry = std::move(allocation);
  return *entry;
}

void GlobalMemory::free(uint64_t address) {
  const auto node = allocations_.extract(address);
  if (node && node.mapped()->on_device())
    used_[node.mapped()->device()] -= node.mapped()->size();
}

void GlobalMemory::free_all_of(const void* owner) {
  for (auto next = allocations_.begin(); next != allocations_.end();)
    if (const Allocation& allocation = *next++->second; allocation.owner == owner)
      free(allocation.address());
}

Allocation* GlobalMemory::find(uint64_t address) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin())
    return nullptr;
  Allocation* candidate = std::prev(after)->second.get();
  return candidate->contains(address, 1) ? candidate : nullptr;
}

bool GlobalMemory::overlaps(uint64_t address, size_t size) const {
  const auto after = allocations_.upper_bound(address);
  return find(address) || (after != allocations_.end() && after->first - address < size);
}

std::string GlobalMemory::describe(uint64_t address) const {
  const Allocation* nearest = nullptr;
  uint64_t distance = is_device_address(address) ? gap / 2 : 4096;
  for (const auto& [start, allocation] : allocations_) {
    const uint64_t end = start + allocation->size();
    const uint64_t away = address < start ? start - address : address - std::min(address, end);
    if (away < distance) {
      distance = away;
      nearest = allocation.get();
    }
  }
  if (nearest)
    return fmt::format("offset {} of an allocation of {} bytes{}",
                       static_cast<int64_t>(address - nearest->address()), nearest->size(),
                       nearest->ready ? "" : " that its stream has not made yet");
  if (is_device_address(address) && address < next_address_)
    return "in no live allocation; it may have been freed";
  return address < 4096 ? "a null pointer" : "not an address that the device can reach";
}

} // namespace serra::sim
