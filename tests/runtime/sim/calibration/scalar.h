// Scalar code that is compiled twice: by nvcc for the simulator, and for the host as its reference.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define SERRA_BOTH __host__ __device__ inline
#else
#define SERRA_BOTH inline
#endif

namespace serra::test::sim {

inline constexpr int integer_results = 24;
inline constexpr int function_results = 12;

SERRA_BOTH void integer_mix(uint64_t a, uint64_t b, uint64_t* out) {
  const auto x = static_cast<int32_t>(a);
  const auto y = static_cast<int32_t>(b) >> (a & 15);
  const auto u = static_cast<uint32_t>(a >> 32);
  const auto v = static_cast<uint32_t>(b >> 32);
  *out++ = a * b + u;
  *out++ = a / (b >> (a & 31) | 1) + a % (v | 1);
  *out++ = static_cast<int64_t>(a) / (y | 1) + static_cast<int64_t>(b) % 1000003;
  *out++ = x / (y | 1) ^ x % (y | 1);
  *out++ = u / 7 + v % 13 + x / 10;
  *out++ = int64_t{x} * y;
  *out++ = uint64_t{u} * v + a;
  *out++ = static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
  *out++ = static_cast<uint64_t>((static_cast<__uint128_t>(a) + b + (a << 1)) >> 61);
  *out++ = a << (b & 63) ^ static_cast<int64_t>(a) >> (b >> 8 & 63) ^ a >> (b >> 16 & 63);
  *out++ = u << (v & 31) | u >> (-v & 31);
  *out++ = (u >> 5 & 0x7FF) + (static_cast<int32_t>(u << 7) >> 19);
  *out++ = u << 24 | (u & 0xFF00) << 8 | (u >> 8 & 0xFF00) | u >> 24;
  *out++ = static_cast<int8_t>(x) * static_cast<int16_t>(y) + static_cast<uint8_t>(v);
  *out++ = static_cast<uint16_t>(static_cast<int16_t>(x) / (static_cast<int8_t>(v) | 1));
  *out++ = (x < y ? x : y) + int64_t{u > v ? u : v} + (y < 0 ? -int64_t{y} : y);
  *out++ = (x <= y) | (u >= v) << 1 | (a > b) << 2 | (static_cast<int64_t>(a) < x) << 3;
  *out++ = (x > 0 && u < v) != (y == 0 || b & 4) ? ~a : a & b;
  *out++ = static_cast<int64_t>(static_cast<float>(x) / 3.0F);
  *out++ = static_cast<uint64_t>(static_cast<float>(a >> 1));
  *out++ = static_cast<int64_t>(static_cast<double>(static_cast<int64_t>(b)) / 7.0);
  *out++ = static_cast<int32_t>(std::floor(static_cast<float>(y) / 1024.0F));
  *out++ = static_cast<uint32_t>(std::rint(std::sqrt(static_cast<float>(u))));
  *out++ = static_cast<int32_t>(std::ceil(static_cast<float>(static_cast<double>(x) / 4096.0)));
}

/// On the device these are CUDA's own routines, which lean on exact rounding and on bit tricks.
template <class T>
SERRA_BOTH void functions(T x, T* out) {
  const T positive = std::fabs(x) + T{0.25};
  *out++ = std::exp(x);
  *out++ = std::log(positive);
  *out++ = std::sin(x);
  // So large an angle takes the slow reduction, with its tables and carries.
  *out++ = std::cos(x * T{0x1p40});
  *out++ = std::tanh(x);
  *out++ = std::erf(x);
  *out++ = std::atan2(x, positive);
  *out++ = std::cbrt(x);
  *out++ = std::fmod(x * 1024, positive);
  *out++ = std::round(x);
  *out++ = std::fmin(x, positive / 3) / std::sqrt(positive);
  *out++ = std::copysign(std::fma(x, x, positive), x);
}

} // namespace serra::test::sim
