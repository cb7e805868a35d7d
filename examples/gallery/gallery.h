// Well-known kernels in Triton's pointer style. Each file has a kernel, and a trial that launches
// it and checks the result against plain loops.
#pragma once

#include <serra/language.h>

#include <algorithm>
#include <cmath>

namespace gallery {

using namespace serra;
using Numbers = std::vector<double>;

struct Trial {
  std::function<void()> launch;
  std::function<bool()> is_right;
};

/// Seeded numbers from `low` to before `high`, rounded to the dtype; down, if it is no float.
Tensor random_tensor(const Stream& stream, DType dtype, const Dims& shape, unsigned seed,
                     double low = -1, double high = 1);

/// Whether each element is within `tolerance` of the expected one. If not, it says which.
bool is_close(const Tensor& result, const Numbers& expected, double tolerance);

/// Of two row-major matrices.
Numbers product(const Numbers& a, const Numbers& b, i64 m, i64 n, i64 k);

Trial cross_entropy(const Stream& stream);
Trial dropout(const Stream& stream);
Trial grouped_gemm(const Stream& stream);
Trial layer_norm_backward(const Stream& stream);
Trial paged_decode(const Stream& stream);
Trial persistent_matmul(const Stream& stream);
Trial quantized_gemm(const Stream& stream);
Trial rotary(const Stream& stream);
Trial split_k_matmul(const Stream& stream);
Trial topk_sampling(const Stream& stream);

struct Example {
  const char* name;
  Trial (*prepare)(const Stream&);
};

inline constexpr auto examples = std::to_array<Example>({
    {"cross_entropy", cross_entropy},
    {"dropout", dropout},
    {"grouped_gemm", grouped_gemm},
    {"layer_norm_backward", layer_norm_backward},
    {"paged_decode", paged_decode},
    {"persistent_matmul", persistent_matmul},
    {"quantized_gemm", quantized_gemm},
    {"rotary", rotary},
    {"split_k_matmul", split_k_matmul},
    {"topk_sampling", topk_sampling},
});

} // namespace gallery
