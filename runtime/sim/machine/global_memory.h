// The unified address space: device, pinned and managed allocations with byte-exact bounds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace serra::sim {

class Allocation {
public:
  enum class Kind { device, pooled, variable, managed, pinned, registered };

  /// `host` is the caller's own memory, for `registered` alone.
  Allocation(Kind kind, int device, uint64_t address, size_t size, std::byte* host);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  Kind kind() const { return kind_; }
  int device() const { return device_; }
  uint64_t address() const { return address_; }
  size_t size() const { return size_; }
  bool host_visible() const { return kind_ >= Kind::managed; }
  bool on_device() const { return kind_ <= Kind::managed; }

  bool contains(uint64_t address, size_t size) const {
    return size <= size_ && address - address_ <= size_ - size;
  }

  /// The host's copy of a range, not empty, that this allocation contains.
  std::byte* bytes(uint64_t address, size_t size) {
    const size_t offset = address - address_;
    const size_t chunk = offset / chunk_bytes;
    if (!owed_.empty() && (owed_[chunk] != settled || (offset + size - 1) / chunk_bytes != chunk))
      settle(offset, size);
    return data_ + offset;
  }

  void fill(uint64_t address, size_t size, uint8_t value);

  const void* owner = nullptr;
  /// False while a stream-ordered allocation waits for its stream.
  bool ready = true;
  /// True once a stream-ordered free has been queued.
  bool doomed = false;

private:
  static constexpr size_t chunk_bytes = size_t{1} << 16;
  static constexpr int16_t settled = -1;

  void settle(size_t offset, size_t size);

  Kind kind_;
  int device_;
  uint64_t address_;
  size_t size_;
  std::byte* data_;
  /// For each chunk of a large allocation, the byte to fill it with when it is next touched.
  std::vector<int16_t> owed_;
};

class GlobalMemory {
public:
  Allocation& allocate(Allocation::Kind kind, size_t size, int device, void* host = nullptr);
  void free(uint64_t address);
  void free_all_of(const void* owner);

  /// The allocation that holds this byte, or null.
  Allocation* find(uint64_t address) const;
  bool overlaps(uint64_t address, size_t size) const;
  size_t bytes_on(int device) { return used_[device]; }
  /// True for an address that can only have come from a device allocation.
  static bool is_device_address(uint64_t address) { return address >= first_device_address - gap; }
  /// Says where an address lies in relation to the nearest allocation.
  std::string describe(uint64_t address) const;

private:
  /// No host maps these addresses, so dereferencing a device pointer there crashes. They are far
  /// apart and never reused, so a stray or stale pointer does not land in another allocation.
  static constexpr uint64_t gap = uint64_t{1} << 34;
  static constexpr uint64_t first_device_address = (uint64_t{1} << 49) + gap;

  std::map<uint64_t, std::unique_ptr<Allocation>> allocations_;
  std::map<int, size_t> used_;
  uint64_t next_address_ = first_device_address;
};

} // namespace serra::sim
