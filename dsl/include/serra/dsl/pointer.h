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

// The addresses, the mask and the values broadcast together. Values are cast to the pointer's
// dtype.

/// What is at each address where the mask holds, and `other` elsewhere.
SERRA_API Tile load(const Pointer& pointer, const Operand& mask = true, const Operand& other = 0,
                    SourceLocation where = SourceLocation::current());
/// Of several values for one address, any one is kept.
SERRA_API void store(const Pointer& pointer, const Operand& value, const Operand& mask = true);

// Each update happens once, with relaxed ordering, and gives the old value; 0 where it is masked
// off. All take i32 and i64. Adding also takes any float, and exchanging takes f32.

SERRA_API Tile atomic_add(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_min(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_max(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_and(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_or(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_xor(const Pointer& pointer, const Operand& value, const Operand& mask = true);
SERRA_API Tile atomic_exchange(const Pointer& pointer, const Operand& value,
                               const Operand& mask = true);
/// Writes only where the old bits equal those of `expected`.
SERRA_API Tile atomic_cas(const Pointer& pointer, const Operand& expected, const Operand& value,
                          const Operand& mask = true);

} // namespace serra
