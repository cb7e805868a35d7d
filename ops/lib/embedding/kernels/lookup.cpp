// out[b] = Σ weight[i] · table[index[i]] over bag b, divided by its length for a mean.
// The gradient of weight[i] is table[index[i]] · gradient[b].

#include "ops/lib/embedding/kernels/program.h"

namespace serra::ops::embedding {
namespace {

Tile row_at(const View& indices, const Tile& at) {
  return cast<i64>(load(indices, {at}, {}, -1));
}

/// Each trip asks for BL rows before it needs any, to hide the latency of memory. BL divides a
/// block of the sum.
void pool(const Feature& feature, const Table& table, const Views& weights, const View& block,
          const Tile& b, const Summation& summation, bool mean, int BL, int BD) {
  Span bag = feature.span(b);
  View indices = bag.of(feature.indices());
  auto add_rows = [&](const Columns& columns, const Span& some) {
    Tile total = zeros<f32>({1, BD});
    for (Tile at : range(some.begin, some.end, BL)) {
      for (int next = 0; next < BL; ++next) {
        Tile row = row_at(indices, at + next);
        Tile values = table.read(row, columns.column, columns.part);
        if (!weights.empty())
          values *= select(feature.has(row), load(bag.of(weights[0]), {at + next}), 0);
        total += values;
      }
    }
    return total;
  };
  table.for_each_columns(block, [&](const Columns& columns) {
    Tile total = summation({scalar<i64>(0), indices.rows()}, {1, BD},
                           [&](const Span& some) { return add_rows(columns, some); });
    if (mean)
      total /= cast<f32>(maximum(indices.rows(), 1));
    store(columns.block, {b, columns.column}, total);
  });
}

/// The first and the last bag also zero the rows of the indices that no bag has.
void gather(const Feature& feature, const Table& table, const View& block, const Tile& b,
            const Tile& bag_total) {
  Span bag = feature.span(b);
  Tile number = feature.first_bag + b;
  Tile end = select(number == bag_total - 1, block.rows(), bag.end);
  for (Tile at : range(select(number == 0, 0, bag.begin), end)) {
    Tile row = row_at(bag.of(feature.indices()), at - bag.begin);
    table.for_each_columns(block, [&](const Columns& columns) {
      store(columns.block, {at, columns.column}, table.read(row, columns.column, columns.part));
    });
  }
}

void lookup(const DenseList<>& tables, const DenseList<>& cache, const DenseList<>& bags,
            const DenseList<f32>& weights, const Dense<>& out, Const<Pooling> pooling,
            Const<int> bits, Const<bool> is_packed, Const<int> multiple, Const<int> BB,
            Const<int> BL, Const<int> BD, const OptionalDense<i64>& summary) {
  exit_if_refused(summary);
  Feature feature(bags, program_id(1), multiple);
  feature.confine_to(tables[0], is_packed);
  const Table table(tables, cache, feature, bits, BD, is_packed);
  View block = feature.block(out);
  if (pooling == Pooling::none) {
    for (Tile b : feature.own_bags(BB))
      gather(feature, table, block, b, bags[1].rows() - 1);
    return;
  }
  Summation::choose(feature.longest_own_bag(BB), 1, [&](const Summation& summation) {
    for (Tile b : feature.own_bags(BB))
      pool(feature, table, weights, block, b, summation, pooling == Pooling::mean, BL, BD);
  });
}

void weights_gradient(const DenseList<>& tables, const DenseList<>& cache, const DenseList<>& bags,
                      const Dense<>& gradient, const Dense<f32>& out, const Scalar<f32>& limit,
                      Const<bool> clips, Const<int> multiple, Const<int> BB, Const<int> BD,
                      const OptionalDense<i64>& summary) {
  exit_if_refused(summary);
  const Feature feature(bags, program_id(1), multiple);
  const Table table(tables, cache, feature, 8 * size_of(tables[0].dtype()), BD);
  View block = feature.block(gradient);
  for (Tile b : feature.own_bags(BB)) {
    Span bag = feature.span(b);
    for (Tile at : range(bag.begin, bag.end)) {
      Tile row = row_at(feature.indices(), at);
      auto product_over = [&](const Span& columns) {
        Tile products = zeros<f32>({1, BD});
        for (Tile column : range(columns.begin, columns.end, BD))
          products += table.read(row, column) *
                      clipped(load(block, {b, column}, {1, BD}), clips ? Tile(limit) : Tile());
        return sum(products);
      };
      Summation::choose(feature.width, BD, [&](const Summation& summation) {
        Tile product = summation({scalar<i64>(0), feature.width}, {}, product_over);
        store(out, {at}, select(feature.has(row), product, 0));
      });
    }
  }
}

const jit::Definition definitions[] = {
    {"embedding_lookup", lookup},
    {"embedding_weights_gradient", weights_gradient},
};

} // namespace
} // namespace serra::ops::embedding
