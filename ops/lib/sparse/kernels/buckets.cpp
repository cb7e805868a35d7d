// Sends each id to the bucket that owns its block of rows, and keeps the order of each bag.
//
// A first kernel finds each id's bucket, its number there, and its rank among those of its bag that
// go to that bucket. Once the counts are summed, a second one moves it. Each lane walks one bag.

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/pieces.h"
#include "serra/dsl/control.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

/// Visits the ids of this program's bags of one feature, with BM bags at a time.
void for_each_id(
    const View& offsets, const std::optional<View>& first_bags, const Tile& ids, int BS, int BM,
    const std::function<void(const Tile& bag, const Tile& at, const Tile& live)>& visit) {
  const Tile bags = offsets.rows() - 1;
  auto first_bag = [&](const Tile& feature) {
    return first_bags ? clamp(cast<i64>(load(*first_bags, {feature})), 0, bags)
                      : feature * (bags / num_programs(1));
  };
  const Tile end = first_bag(program_id(1) + 1);
  for (Tile group : range(first_bag(program_id(1)) + program_id(0) * BS, end, num_programs(0) * BS))
    for (Tile first : range(group, minimum(group + BS, end), BM)) {
      Tile bag = BM == 1 ? first : first + arange(BM);
      auto offset = [&](const Tile& of) {
        return cast<i64>(load(element(offsets, of), bag < end));
      };
      Tile begin = clamp(offset(bag), 0, ids), length = clamp(offset(bag + 1), begin, ids) - begin;
      for (Tile step : range(BM == 1 ? length : max(length)))
        visit(bag, begin + step, step < length);
    }
}

/// How many of some sorted boundaries are at most `id`.
Tile count_reached(const View& boundaries, const Tile& id) {
  Tile count = zeros<i64>(id.shape()), step = boundaries.rows();
  while_([&] { return step > 0; },
         [&] {
           Tile next = count + ((step + 1) >> 1), exists = next <= boundaries.rows();
           Tile boundary = cast(load(element(boundaries, next - 1), exists), id.dtype());
           count = select(exists & (boundary <= id), next, count);
           step >>= 1;
         });
  return count;
}

/// The numbers that must be 0: ids after the last bag, bags that the features do not account for,
/// and what is left of each feature's blocks once they are shared out.
void bucket_remainders(const Dense<>& offsets, const OptionalDense<>& first_bags,
                       const OptionalDense<>& total_blocks, const Dense<i64>& spare_ids,
                       const Dense<i64>& spare_bags, const Dense<i64>& spare_blocks,
                       const Scalar<i64>& ids, const Scalar<i64>& buckets) {
  const Tile bags = offsets.rows() - 1, feature = program_id(0);
  Tile blocks = total_blocks ? cast<i64>(load(*total_blocks, {feature})) : Tile(buckets);
  store(spare_blocks, {feature}, select((blocks > 0) & (blocks % buckets == 0), 0, 1));
  exit_if(feature > 0);
  store(spare_ids, {0}, ids - load(offsets, {bags}));
  store(spare_bags, {0}, first_bags ? bags - load(*first_bags, {num_programs(0)}) : scalar<i64>(0));
}

void choose_buckets(const Dense<>& ids, const Dense<>& offsets, const OptionalDense<>& first_bags,
                    const Dense<>& block_sizes, const OptionalDense<>& total_blocks,
                    const DenseList<>& uneven, const OptionalDense<bool>& keeps,
                    const Dense<>& counts, const Dense<>& chosen, const Dense<>& renumbered,
                    const Dense<>& ranks, const Scalar<i64>& bucket_count, Const<bool> keeps_all,
                    Const<int> BS, Const<int> BM) {
  // Hashed ids may be negative, and count as large ones.
  const DType type = ids.dtype() == DType::i32 ? DType::u32 : DType::u64;
  const Tile feature = program_id(1), buckets = cast(bucket_count, type);
  const Tile size = cast(load(block_sizes, {feature}), type);
  const Tile blocks = total_blocks ? cast(load(*total_blocks, {feature}), type) : buckets;
  const Tile own_blocks = blocks / buckets, own_rows = size * own_blocks;
  const Tile keep = keeps ? load(*keeps, {feature}) : scalar<bool>(keeps_all);

  auto evenly = [&](const Tile& id) {
    Tile bucket = id / own_rows, number = id - bucket * own_rows, is_past = id >= size * blocks;
    if_(BM == 1 ? is_past : sum(is_past) > 0, [&] {
      bucket = select(is_past, id % blocks / own_blocks, bucket);
      number = select(is_past, id / blocks, number);
    });
    return std::pair(bucket, number);
  };
  auto by_boundaries = [&](const Tile& id) {
    const View boundaries = JaggedView(uneven[0], uneven[1]).segment(feature);
    // With no block size, the boundaries are shares of the blocks that ids are dealt to.
    Tile last = cast(load(boundaries, {boundaries.rows() - 1}), type);
    Tile key = select(size == 0, id % blocks * last / blocks, id);
    Tile bucket = count_reached(boundaries, key) - 1,
         is_inside = (bucket >= 0) & (bucket < bucket_count);
    Tile first = cast(load(element(boundaries, bucket), is_inside), type);
    return std::pair(select(is_inside, cast(bucket, type), key % buckets),
                     select(size == 0, id / blocks, select(is_inside, id - first, id / buckets)));
  };
  for_each_id(offsets, first_bags, ids.rows(), BS, BM,
              [&](const Tile& bag, const Tile& at, const Tile& live) {
                Tile id = cast(load(element(ids, at), live), type);
                auto [found, number] = uneven.empty() ? evenly(id) : by_boundaries(id);
                Tile bucket = cast<i64>(minimum(found, buckets - 1));
                Pointer count = element(counts, bucket * (offsets.rows() - 1) + bag);
                Tile rank = load(count, live);
                store(count, rank + 1, live);
                store(element(ranks, at), rank, live);
                store(element(chosen, at), bucket, live);
                store(element(renumbered, at), select(keep, id, number), live);
              });
}

void move_to_buckets(const Dense<>& offsets, const Dense<>& new_offsets, const Dense<>& chosen,
                     const Dense<>& renumbered, const Dense<>& places, const Dense<>& out,
                     Const<int> BS, Const<int> BM) {
  for_each_id(offsets, std::nullopt, out.rows(), BS, BM,
              [&](const Tile& bag, const Tile& at, const Tile& live) {
                Tile new_bag = load(element(chosen, at), live) * (offsets.rows() - 1) + bag;
                Tile exists = live & (new_bag >= 0) & (new_bag < new_offsets.rows());
                Tile place =
                    load(element(new_offsets, new_bag), exists) + load(element(places, at), live);
                store(element(places, at), place, live);
                store(element(out, place), load(element(renumbered, at), live),
                      live & (place >= 0) & (place < out.rows()));
              });
}

const jit::Definition definitions[] = {
    {"bucket_remainders", bucket_remainders},
    {"choose_buckets", choose_buckets},
    {"move_to_buckets", move_to_buckets},
};

} // namespace
} // namespace serra::ops
