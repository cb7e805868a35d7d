// Memory by address: masked loads and stores, gathers, scatters and atomics. Nothing here checks
// bounds; the mask must.
#pragma once

#include "serra/dsl/tile.h"

namespace serra {

/// A scalar address, or a tile of addresses within one array. Offsets count elements in 64 bits.
class SERRA_API Pointer {
public:
  Pointer() = default;

  DType dtype(SourceLocation where = SourceLocation::current()) const;

  Pointer operator+(const Operand& offsets) const;
  Pointer operator-(const Operand& offsets) const;
  Pointer& operator+=(const Operand& offsets) { return *this = *this + offsets; }
  Pointer& operator-=(const Operand& offsets) { return *this = *this - offsets; }

private:
  friend class detail::Trace;
  detail::Variable base_;
  Tile offsets_; ///< Undefined for a scalar address.
};

/// A pointer to the address in a u64 or i64 scalar, such as an element of an `address_table`. Pass
/// the address through `multiple_of` to allow wide accesses.
SERRA_API Pointer pointer_at(const Operand& address, DType dtype);
template <class T>
Pointer pointer_at(const Operand& address) {
  return pointer_at(address, dtype_of<T>);
}

// The addresses, the mask and the values broadcast together. Values are cast to the pointer's
// dtype.

/// What is at each address where the mask holds, and `other` elsewhere.
SERRA_API Tile load(const Pointer& pointer, const Operand& mask = true, const Operand& other = 0,
                    SourceLocation where = SourceLocation::current());
/// Of several values for one address, any one is kept.
SERRA_API void store(const Pointer& pointer, const Operand& value, const Operand& mask = true);

/// What an access asks of a GPU's caches. It changes no result, and a CPU ignores it.
enum class Cache : std::uint8_t {
  normal,
  evict_first, ///< For data that is used once.
  evict_last,  ///< For data that will soon be used again.
  bypass_l1,
};

SERRA_API Tile load(const Pointer& pointer, const Operand& mask, const Operand& other, Cache hint,
                    SourceLocation where = SourceLocation::current());
SERRA_API void store(const Pointer& pointer, const Operand& value, const Operand& mask, Cache hint);

/// How an atomic orders the program's other accesses. A program that acquires what another has
/// released sees all that the other did before.
enum class MemoryOrder : std::uint8_t {
  /// `acq_rel` at a single address, as a lock or a counter needs, and `relaxed` for a tile.
  automatic,
  relaxed,
  acquire,
  release,
  acq_rel,
};

/// Reads memory each time that it runs, and so sees what other programs write. It gives 0 where it
/// is masked off.
SERRA_API Tile load_volatile(const Pointer& pointer, const Operand& mask = true,
                             MemoryOrder order = MemoryOrder::automatic,
                             SourceLocation where = SourceLocation::current());

// Each update happens once, and gives the old value; 0 where it is masked off. All take integers of
// 32 and 64 bits. Add, min and max also take f16, bf16, f32 and f64, and the exchanges f32 and f64.
// Min and max pass over NaN.

SERRA_API Tile atomic_add(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                          MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_min(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                          MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_max(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                          MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_and(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                          MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_or(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                         MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_xor(const Pointer& pointer, const Operand& value, const Operand& mask = true,
                          MemoryOrder order = MemoryOrder::automatic);
SERRA_API Tile atomic_exchange(const Pointer& pointer, const Operand& value,
                               const Operand& mask = true,
                               MemoryOrder order = MemoryOrder::automatic);
/// Writes only where the old bits equal those of `expected`.
SERRA_API Tile atomic_cas(const Pointer& pointer, const Operand& expected, const Operand& value,
                          const Operand& mask = true, MemoryOrder order = MemoryOrder::automatic);

/// Adds 1 to the i32 at `counter`, which is a parameter of the kernel, and gives its old value.
/// That happens once for each program, before all else. A program may wait for one with a lower
/// ticket.
SERRA_API Tile draw_ticket(const Pointer& counter,
                           SourceLocation where = SourceLocation::current());

} // namespace serra
