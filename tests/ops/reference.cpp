#include "tests/ops/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace serra::test {
namespace {

Values softmax(Values logits) {
  double peak = *std::ranges::max_element(logits);
  double sum = 0;
  for (double& logit : logits)
    sum += logit = std::exp(logit - peak);
  for (double& weight : logits)
    weight /= sum;
  return logits;
}

} // namespace

i64 total(const Lengths& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), i64(0));
}

Values softmax_reference(const Values& x, const Lengths& lengths, i64 width, i64 bound) {
  Values out(x.size());
  i64 first = 0;
  for (i64 length : lengths) {
    i64 rows = std::min(length, bound);
    for (i64 d = 0; d < width && rows > 0; ++d) {
      Values column(rows);
      for (i64 i = 0; i < rows; ++i)
        column[i] = x[(first + i) * width + d];
      column = softmax(column);
      for (i64 i = 0; i < rows; ++i)
        out[(first + i) * width + d] = column[i];
    }
    first += length;
  }
  return out;
}

Values attention_reference(const Values& q, const Values& k, const Values& v,
                           const Lengths& lengths, i64 width, i64 bound, bool use_mask) {
  Values out(q.size());
  i64 first = 0;
  for (i64 length : lengths) {
    i64 rows = std::min(length, bound);
    auto row = [&](const Values& matrix, i64 i) { return matrix.data() + (first + i) * width; };
    for (i64 i = 0; i < rows; ++i) {
      Values weights(rows);
      for (i64 j = 0; j < rows; ++j)
        weights[j] = std::inner_product(row(q, i), row(q, i) + width, row(k, j), 0.0);
      weights = softmax(weights);
      for (i64 j = use_mask ? i : 0; j < rows; ++j)
        for (i64 d = 0; d < width; ++d)
          out[(first + i) * width + d] += weights[j] * row(v, j)[d] / static_cast<double>(bound);
    }
    first += length;
  }
  return out;
}

Values matmul_reference(const Values& a, const Values& b, i64 m, i64 k, i64 n) {
  Values out(m * n);
  for (i64 i = 0; i < m; ++i)
    for (i64 p = 0; p < k; ++p)
      for (i64 j = 0; j < n; ++j)
        out[i * n + j] += a[i * k + p] * b[p * n + j];
  return out;
}

} // namespace serra::test
