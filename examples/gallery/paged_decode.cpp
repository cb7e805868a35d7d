// Attention of one new token for each sequence, whose keys and values lie in pages. A program takes
// all the query heads that share one head of keys.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<f16>& q, const Ptr<f16>& keys, const Ptr<f16>& values, const Ptr<f16>& out,
            const Ptr<i32>& table, const Ptr<i32>& lengths, const Stride& pages,
            const Stride& group, const Scalar<f32>& scale, Const<int> page, Const<int> block,
            Const<int> width) {
  Tile sequence = program_id(0), head = program_id(1), heads = num_programs(1);
  Tile member = expand_dims(arange(16), 1), length = load(lengths + sequence);
  Tile own = ((sequence * heads + head) * group + member) * width + arange(width);
  Tile queries = load(q + own, member < group), total = zeros<f32>({16, width});
  Tile peak = full({16, 1}, -inf<f32>), weight = zeros<f32>({16, 1});
  for (Tile start : range(0, length, block)) {
    Tile n = start + arange(block), down = expand_dims(n, 1), exists = down < length;
    Tile slot = load(table + sequence * pages + down / page, exists) * page + down % page;
    Tile at = (slot * heads + head) * width + arange(width);
    Tile scores =
        select(n < length, dot(queries, transpose(load(keys + at, exists))) * scale, -inf<f32>);
    Tile higher = maximum(peak, max(scores, 1, keep_dims));
    Tile shares = exp2(scores - higher), decay = exp2(peak - higher);
    weight = weight * decay + sum(shares, 1, keep_dims);
    total = dot(cast<f16>(shares), load(values + at, exists), total * decay);
    peak = higher;
  }
  store(out + own, total / weight, member < group);
}

} // namespace

Trial paged_decode(const Stream& stream) {
  constexpr i64 heads = 2, group = 4, width = 64, page = 16, pages = 19, pool = 60;
  constexpr double scale = 0.5;
  const std::vector<i32> counts{300, 1, 77};
  const i64 batch = std::ssize(counts);
  const Tensor q = random_tensor(stream, DType::f16, {batch, heads, group, width}, 1),
               out = Tensor::empty(stream, DType::f16, q.shape());
  const Tensor keys = random_tensor(stream, DType::f16, {pool, page, heads, width}, 2),
               values = random_tensor(stream, DType::f16, keys.shape(), 3);
  const Tensor table = random_tensor(stream, DType::i32, {batch, pages}, 4, 0, pool),
               lengths = Tensor::from_vector(stream, counts);
  const Numbers qs = q.to_doubles(), ks = keys.to_doubles(), vs = values.to_doubles(),
                places = table.to_doubles();
  Numbers expected(qs.size());
  for (i64 row = 0; row < batch * heads * group; ++row) {
    const i64 sequence = row / group / heads;
    double weight = 0;
    for (i64 n = 0; n < counts[sequence]; ++n) {
      const i64 slot = static_cast<i64>(places[sequence * pages + n / page]) * page + n % page;
      const i64 at = (slot * heads + row / group % heads) * width;
      double score = 0;
      for (i64 i = 0; i < width; ++i)
        score += qs[row * width + i] * ks[at + i];
      const double share = std::exp2(score * scale);
      weight += share;
      for (i64 i = 0; i < width; ++i)
        expected[row * width + i] += (vs[at + i] - expected[row * width + i]) * share / weight;
    }
  }
  const auto launch = [=] {
    Kernel("paged_decode", kernel)
        .launch(stream, {batch, heads}, q, keys, values, out, table, lengths, pages, group, scale,
                page, 64, width);
  };
  return {launch, [=] { return is_close(out, expected, 2e-3); }};
}

} // namespace gallery
