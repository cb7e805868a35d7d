#include "scalar.h"

using namespace serra::test::sim;

extern "C" __global__ void integers(const uint64_t* in, uint64_t* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  integer_mix(in[2 * i], in[2 * i + 1], out + i * integer_results);
}

extern "C" __global__ void floats(const float* in, float* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  functions(in[i], out + i * function_results);
}

extern "C" __global__ void doubles(const double* in, double* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  functions(in[i], out + i * function_results);
}
