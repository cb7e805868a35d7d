// Streaming stores for a CPU kernel's large outputs. Generated code depends on this layout.
//
// An ordinary store first fetches its cache line, which is a third of a copy's traffic. A streaming
// one does not, but is very slow unless it fills the line. Rows begin and end anywhere, so a kernel
// appends them to a buffer, and each run of adjacent rows goes out from there as whole lines.
#pragma once

#include "runtime/lib/test_api.h"

#include <array>
#include <cstddef>
#include <cstdint>

namespace serra::cpu {

struct alignas(64) WriteStream {
  static constexpr std::size_t line = 64, batch = 1024, longest_row = 16384;

  /// Writes out what is pending, so that a row for the address `next` can follow. A kernel calls it
  /// unless that is `end`, and less than a batch is pending.
  static void make_room(WriteStream* stream, std::byte* next);
  /// Writes out all of it, for every thread to see.
  void finish();

  /// Where the pending bytes belong. Both are null until a kernel has used it.
  std::byte* begin;
  std::byte* end;
  void (*room_maker)(WriteStream*, std::byte*) = make_room;
  /// It stands for the memory from the start of the line of `begin` on.
  alignas(line) std::array<std::byte, 2 * line + batch + longest_row> buffer;
};
/// One for each of a kernel's first outputs.
using WriteStreams = std::array<WriteStream, 4>;

/// A smaller tensor is written as usual, and so stays in the cache for whatever reads it next.
SERRA_TEST_API std::int64_t least_streamed_bytes();
SERRA_TEST_API void set_least_streamed_bytes(std::int64_t bytes);

} // namespace serra::cpu
