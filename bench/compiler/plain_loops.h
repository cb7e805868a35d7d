// What a C++ programmer would write in place of some kernels, for one thread.
#pragma once

#include <cstdint>

namespace serra::cli::plain {

void count(const std::int32_t* bins, std::int32_t* counts, std::int64_t n);
void add_at(const std::int32_t* places, const float* values, float* sums, std::int64_t n);
void max_at(const std::int32_t* places, const std::int32_t* values, std::int32_t* peaks,
            std::int64_t n);
/// Turns each of `n` pairs by its own angle.
void rotate(const float* x, const float* cosines, const float* sines, float* y, std::int64_t n);

} // namespace serra::cli::plain
