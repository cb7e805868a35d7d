#include "bench/compiler/plain_loops.h"

#include <algorithm>

namespace serra::cli::plain {

void count(const std::int32_t* bins, std::int32_t* counts, std::int64_t n) {
  for (std::int64_t i = 0; i < n; ++i)
    ++counts[bins[i]];
}

void add_at(const std::int32_t* places, const float* values, float* sums, std::int64_t n) {
  for (std::int64_t i = 0; i < n; ++i)
    sums[places[i]] += values[i];
}

void max_at(const std::int32_t* places, const std::int32_t* values, std::int32_t* peaks,
            std::int64_t n) {
  for (std::int64_t i = 0; i < n; ++i)
    peaks[places[i]] = std::max(peaks[places[i]], values[i]);
}

namespace {

#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void rotate_pairs(const float* __restrict x, const float* __restrict cosines,
                  const float* __restrict sines, float* __restrict y, std::int64_t n) {
  for (std::int64_t i = 0; i < n; ++i) {
    y[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
    y[2 * i + 1] = x[2 * i] * sines[i] + x[2 * i + 1] * cosines[i];
  }
}

} // namespace

void rotate(const float* x, const float* cosines, const float* sines, float* y, std::int64_t n) {
  rotate_pairs(x, cosines, sines, y, n);
}

} // namespace serra::cli::plain
