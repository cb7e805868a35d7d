// A kernel of the project's own.
#pragma once

#include <serra/language.h>

namespace consumer {

using namespace serra;

/// The sum of each segment's rows; one program for each segment.
inline const Kernel pool("pool", [](const Jagged<f32>& x, const Dense<f32>& out, Const<int> BD) {
  const View rows = x.segment(program_id(0));
  Tile total = zeros<f32>({BD});
  for (const Tile& row : range(0, rows.rows(), 16))
    total += sum(load(rows, {row, 0}, {16, BD}), 0);
  store(out[program_id(0)], {0}, total);
});

} // namespace consumer
