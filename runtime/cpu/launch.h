// Runs a compiled host kernel once for each program of a grid.
#pragma once

#include "runtime/cpu/updates.h"
#include "runtime/cpu/write_stream.h"
#include "runtime/lib/test_api.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace serra::cpu {

/// What a kernel's entry point receives. Generated code depends on this layout.
struct Program {
  const std::uint64_t* arguments;
  std::int32_t id[3];
  std::int32_t count[3];
  void* scratch;
  Tallies* tallies = nullptr;
  /// Null unless kernels run on one thread.
  std::atomic<Exclusive>* exclusive = nullptr;
  WriteStreams* streams = nullptr;
  std::int64_t least_streamed_bytes = INT64_MAX;
};

using Entry = void (*)(const Program*);

/// Calls `entry` for every program, axis 0 fastest, on up to cpu_threads() threads, and returns
/// when all have finished. Each thread has its own uninitialised scratch, aligned to 64 bytes.
/// Any number of threads may launch at once.
SERRA_TEST_API void launch(Entry entry, const std::uint64_t* arguments,
                           std::array<std::int32_t, 3> grid, std::size_t scratch_bytes);

using PieceVisitor = std::function<void(std::int64_t begin, std::int64_t end)>;
void share_pieces(std::int64_t count, const PieceVisitor& visit);

/// Divides the positions from 0 to `count` into pieces, for which the same threads call `visit`.
/// It must not throw. A count that one thread is quick with is one piece.
void for_each_piece(std::int64_t count, const auto& visit) {
  if (count <= 1 << 17)
    return visit(0, count);
  share_pieces(count, std::cref(visit));
}

} // namespace serra::cpu
