// What the lessons share: the choice of device, some data, and a check of the result.
#pragma once

#include <serra/serra.h>

#include <cmath>
#include <cstdio>
#include <random>

namespace lesson {

/// A stream of the device that the command line names ("cpu", "sim", "cuda"), or of the best one.
inline serra::Stream stream_from(int argc, char** argv) {
  return argc > 1 ? serra::Device::parse(argv[1]) : serra::Device::best();
}

inline std::vector<float> random_floats(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::vector<float> values(count);
  for (float& value : values)
    value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return values;
}

/// Reports the comparison, and gives the program's exit status.
inline int check(const serra::Tensor& result, const std::vector<double>& expected,
                 double tolerance) {
  std::vector<double> actual = result.to_doubles();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(actual.at(i) - expected[i]) <= tolerance)) {
      std::printf("element %zu is %g, not %g\n", i, actual[i], expected[i]);
      return 1;
    }
  }
  std::printf("%s is right\n", to_string(result).c_str());
  return 0;
}

} // namespace lesson
