// The plans of the operators that prepare ids for sharded tables.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/sort.h"
#include "ops/lib/padding/moves.h"
#include "runtime/lib/offsets.h"

namespace serra {
namespace {

using namespace ops;
using Rule = plan::Check::Kind;

constexpr int vector_tile = 256;
const plan::Options unchecked{.checks = false}, one_warp{.warps = 1};

Array integers(Planner& p, const char* name) {
  return p.input(p[name], 1, Types::integers);
}

/// Unlike `Planner::offsets`, these need not be as many as any others.
Array own_offsets(Planner& p, const char* name, const Expr& rows) {
  Array offsets = integers(p, name);
  p.require(offsets.size(0) > 0, offsets.name + " must have at least one element");
  p.check(Rule::offsets, {{offsets}}, {rows}, offsets_messages(name));
  return offsets;
}

void require_count(Planner& p, const Array& vector, const Expr& count) {
  p.require(same(vector.size(0), count), vector.name + " must have {} elements, got {}",
            {count, vector});
}

void require_countable(Planner& p, const Array& of, const Expr& count) {
  p.require(of.dtype == DType::i64 || count <= INT32_MAX,
            of.name + " is i32, which cannot count {} elements", {count});
}

void check_lengths(Planner& p, const Array& lengths, const Expr& total, const std::string& of) {
  const std::string excessive =
      fmt::format("the sum up to {}[{{0}}] is more than the {}", lengths.name, of);
  p.check(Rule::total, {{lengths}}, {total},
          {lengths.name + "[{0}] is {1}, but cannot be negative", excessive, excessive});
}

void plan_cumsum(Planner& p, bool is_inclusive) {
  const Array x = integers(p, "t_in");
  sum_lengths(p, p.output(x.dtype, x.shape), x, false, is_inclusive);
}

void offsets_range(Planner& p) {
  const Expr size = p.count("range_size");
  const Array offsets = own_offsets(p, "offsets", size), out = p.output(offsets.dtype, {size});
  require_countable(p, offsets, size);
  launch_segments(p, "number_segments", out, {offsets, list({}), out});
}

void expand_permute(Planner& p) {
  const Expr size = p.count("output_size");
  const Array permute = integers(p, "permute"), from = own_offsets(p, "input_offset", INT64_MAX);
  const Array to = own_offsets(p, "output_offset", size);
  require_count(p, to, permute.size(0) + 1);
  p.require_same_dtype(permute, from);
  p.check(Rule::within, {{permute}}, {from.batch()},
          {"permute[{0}] is {1}, but there are {2} segments"});
  const Array out = p.output(permute.dtype, {size});
  launch_segments(p, "number_segments", out, {to, list({permute, from}), out});
}

void invert_permute(Planner& p) {
  const Array permute = integers(p, "permute");
  const Expr& size = permute.size(0);
  p.check(Rule::within, {{permute}}, {size}, {"permute[{0}] is {1}, but there are {2} positions"});
  const Array out = p.output(permute.dtype, {size});
  p.fill(out, -1);
  // Threads that scatter into one array would fight over its lines.
  const Expr share = select(is_cpu(), max(size, 1), vector_tile);
  p.launch("invert_permutation", {ceil_div(size, share)},
           {permute, out, share, select(is_cpu(), 1, vector_tile)}, unchecked);
  p.check(Rule::within, {{out}}, {size}, {"permute repeats a position, and leaves out {0}"});
  p.when(!is_cpu(), [&] { p.launch("only_check", {1}, {out}); });
}

void plan_sums(Planner& p, bool is_backward) {
  const Expr scale = p.count("batch_size");
  const Array values = p.input(p["values"], 1, Types::numbers);
  const Array offsets =
      own_offsets(p, "csr_seg", select(scale == 0, INT64_MAX, values.size(0) / max(scale, 1)));
  const Sizes shape{offsets.batch()};
  const Array sums = is_backward ? p.input(p.input(p["grad"], 1), values.dtype, shape)
                                 : p.output(values.dtype, shape);
  const Array spans = is_backward ? p.gradient(0, values) : values;
  const Expr segments = select(is_cpu(), 16, 1);
  p.when(spans.present, [&] {
    p.launch(is_backward ? "spread_spans" : "sum_spans", {ceil_div(offsets.size(0), segments)},
             {spans, offsets, sums, scale, segments, select(is_cpu(), 16, 256)});
  });
}

/// What the two operators on ads share.
struct Ads {
  Ads(Planner& p, const char* flag)
      : p(p), count(p.count("num_ads_in_batch")), broadcasts(p.number(flag)),
        requests(own_offsets(p, "batch_offsets", count)) {}

  /// Of an input of so many bags.
  Expr features(const Expr& bags) const {
    const Expr each = select(broadcasts, requests.batch(), count);
    p.require(each > 0 && bags % max(each, 1) == 0,
              "{} bags are no whole number of features of {} each", {bags, each});
    // Unlike a maximum, this ties no traced graph to one number of ads.
    return bags / select(each > 0, each, 1);
  }

  void move(const Array& out, const Array& x, std::vector<Array> offsets, const Expr& features,
            const Expr& pitch) const {
    p.fill(out, 0);
    p.launch("reorder_ads", {requests.batch(), select(is_cpu(), min(features, 2), features)},
             {x, requests, list(std::move(offsets)), out, features, pitch, broadcasts,
              select(is_cpu(), 16, 32)},
             one_warp);
  }

  Planner& p;
  Expr count, broadcasts;
  Array requests;
};

void reorder_lengths(Planner& p) {
  const Array lengths = p.input(p["cat_ad_lengths"], 1, Types::numbers);
  const Ads ads(p, "broadcast_lengths");
  const Expr most = p.count("max_batch_size"), pitch = select(most > 0, most, ads.count);
  p.require(pitch >= ads.count, "max_batch_size is {}, but there are {} ads", {most, ads.count});
  const Expr features = ads.features(lengths.size(0));
  ads.move(p.output(lengths.dtype, {features * pitch}), lengths, {}, features, pitch);
}

void reorder_indices(Planner& p) {
  const Array ids = p.input(p["cat_ad_indices"], 1, Types::numbers);
  const Ads ads(p, "broadcast_indices");
  const Expr size = select(p["output_size"].present, p.count("output_size"), ids.size(0));
  p.require(!ads.broadcasts || p["output_size"].present, "broadcast_indices needs an output_size");
  const Array from = own_offsets(p, "cat_ad_offsets", ids.size(0));
  const Array to = own_offsets(p, "reordered_cat_ad_offsets", size);
  const Expr features = ads.features(from.batch());
  require_count(p, to, features * ads.count + 1);
  ads.move(p.output(ids.dtype, {size}), ids, {from, to}, features, ads.count);
}

void bucketize(Planner& p) {
  const Array ids = integers(p, "indices"), lengths = integers(p, "lengths"),
              sizes = integers(p, "block_sizes");
  const Expr &count = ids.size(0), &bags = lengths.size(0), &features = sizes.size(0);
  const Expr buckets = p.number("my_size");
  p.require(buckets >= 1 && buckets <= INT32_MAX, "my_size must be 1 to 2^31 - 1, got {}",
            {buckets});
  p.require(features > 0, "block_sizes must have an element for each feature, and has none");
  require_countable(p, ids, count);
  require_countable(p, lengths, count);
  check_lengths(p, lengths, count, "indices");
  p.check(Rule::within, {{sizes}}, {INT64_MAX},
          {"block_sizes[{0}] is {1}, but cannot be negative"});
  const auto optional = [&](const char* name, const std::function<void(const Array&)>& declare) {
    p.when(p[name].present, [&] { declare(p[name]); });
    return p[name].of_rank(1);
  };
  const auto by_feature = [&](const Array& vector) {
    require_count(p, p.input(vector, 1, Types::integers), features);
  };
  const Array batches = optional("batch_sizes", [&](const Array& given) {
    by_feature(given);
    check_lengths(p, given.of_rank(1), bags, "lengths");
  });
  p.require(batches.present || bags % max(features, 1) == 0,
            "{} lengths cannot be shared among {} features", {bags, features});
  const Array blocks = optional("total_num_blocks", by_feature);
  const Array keeps = optional(
      "keep_per_feature", [&](const Array& given) { p.input(given, DType::boolean, {features}); });
  p.require(p["boundaries"].present == p["boundary_offsets"].present,
            "boundaries and boundary_offsets go together");
  const Array boundaries = optional("boundaries", [&](const Array& given) {
    const Expr size = p.input(given, 1, Types::integers).size(0);
    require_count(p, own_offsets(p, "boundary_offsets", size), features + 1);
  });

  const Array out = p.output(ids.dtype, {count}),
              counts = p.output(lengths.dtype, {buckets * bags}, 1);
  const Array places = p.add_result(2, "the places", ids.dtype, {count}),
              chosen = p.add_result(3, "the buckets", ids.dtype, {count});
  const Array offsets = offsets_of(p, lengths), renumbered = p.scratch(ids.dtype, {count});
  Array first_bags;
  p.when(batches.present, [&] { first_bags = offsets_of(p, batches).only_if(batches.present); });
  const Array spare_ids = p.scratch(DType::i64, {1}), spare_bags = p.scratch(DType::i64, {1}),
              spare_blocks = p.scratch(DType::i64, {features});
  p.launch("bucket_remainders", {features},
           {offsets, list({first_bags}), list({blocks}), spare_ids, spare_bags, spare_blocks, count,
            buckets},
           {.warps = 1, .checks = false});
  p.check(Rule::within, {{spare_ids}}, {1},
          {"lengths must add up to the number of indices, but leave {1}"});
  p.check(Rule::within, {{spare_bags}}, {1},
          {"batch_sizes must add up to the number of lengths, but leave {1}"});
  p.check(Rule::within, {{spare_blocks}}, {1},
          {"total_num_blocks[{0}] must be a multiple of my_size, and positive"});

  const Expr BS = select(is_cpu(), 256, 32), BM = select(is_cpu(), 1, 32);
  p.fill(counts, 0);
  p.launch("choose_buckets", {max(ceil_div(bags / max(features, 1), BS), 1), features},
           {ids, offsets, list({first_bags}), sizes, list({blocks}),
            list({boundaries, p["boundary_offsets"].of_rank(1)}), list({keeps}), counts, chosen,
            renumbered, places, buckets, p.number("keep"), BS, BM},
           one_warp);
  p.launch("move_to_buckets", {ceil_div(bags, BS)},
           {offsets, offsets_of(p, counts), chosen, renumbered, places, out, BS, BM},
           {.warps = 1, .checks = false});
}

void unique(Planner& p) {
  const Array ids = integers(p, "indices");
  const Expr& count = ids.size(0);
  const Expr programs = ceil_div(count, vector_tile);
  p.require(count <= INT32_MAX, "there can be at most 2^31 - 1 indices, got {}", {count});
  p.check(Rule::within, {{ids}}, {INT64_MAX}, {"indices[{0}] is {1}, but cannot be negative"});
  const Array first_rows = own_offsets(p, "hash_size_cumsum", INT64_MAX),
              offsets = own_offsets(p, "offsets", count);
  const Expr features = first_rows.batch(), bags = offsets.batch();
  const Array groups = own_offsets(p, "hash_size_offsets", features);
  require_count(p, groups, features + 1);
  p.require(features > 0 && bags % max(features, 1) == 0,
            "{} bags cannot be shared among {} features", {bags, features});
  const Array distinct = p.output(ids.dtype, {count}), lengths = p.output(offsets.dtype, {bags}, 1);
  const Array new_offsets = p.add_result(2, "the offsets", offsets.dtype, {bags + 1});
  const Array reverse = p.add_result(3, "the reverse index", DType::i64, {count});

  const Array keys = p.scratch(DType::i64, {count});
  const Array by_feature =
      offsets.strided({features + 1}, {bags / max(features, 1) * offsets.stride(0)});
  launch_segments(p, "make_keys", keys, {JaggedArray{ids, by_feature}, first_rows, keys});
  Array items;
  for (int half = 0; half < 2; ++half) {
    const Array space = sorting_space(p, count);
    p.launch("list_halves", {programs}, {keys, list({items}), space.select(0, 0), vector_tile},
             unchecked);
    items = sort_items(p, space, 31, 32);
  }
  const Array sorted = p.scratch(DType::i64, {count}), marks = p.scratch(DType::i32, {count});
  p.launch("mark_firsts", {programs}, {keys, items, sorted, marks, vector_tile}, unchecked);
  const Array before = offsets_of(p, marks);
  p.fill(distinct, 0);
  p.fill(lengths, 0);
  p.launch("list_distinct", {programs}, {ids, items, before, distinct, reverse, vector_tile},
           unchecked);
  p.launch("share_distinct", {features}, {first_rows, groups, sorted, before, lengths, vector_tile},
           unchecked);
  sum_lengths(p, new_offsets, lengths, false);
}

Passes define_exact(std::string schema, std::function<void(Planner&)> forward) {
  return define_operator(
      {.schema = std::move(schema), .forward = std::move(forward), .exact = true});
}

[[maybe_unused]] const Passes passes[] = {
    define_exact("asynchronous_inclusive_cumsum(Tensor t_in) -> Tensor",
                 [](Planner& p) { plan_cumsum(p, true); }),
    define_exact("asynchronous_exclusive_cumsum(Tensor t_in) -> Tensor",
                 [](Planner& p) { plan_cumsum(p, false); }),
    define_exact("offsets_range(Tensor offsets, int range_size) -> Tensor", offsets_range),
    define_exact("invert_permute(Tensor permute) -> Tensor", invert_permute),
    define_exact("expand_into_jagged_permute(Tensor permute, Tensor input_offset, Tensor "
                 "output_offset, int output_size) -> Tensor",
                 expand_permute),
    define_exact("reorder_batched_ad_lengths(Tensor cat_ad_lengths, Tensor batch_offsets, int "
                 "num_ads_in_batch, bool broadcast_lengths=False, int max_batch_size=0) -> Tensor",
                 reorder_lengths),
    define_exact("reorder_batched_ad_indices(Tensor cat_ad_offsets, Tensor cat_ad_indices, Tensor "
                 "reordered_cat_ad_offsets, Tensor batch_offsets, int num_ads_in_batch, bool "
                 "broadcast_indices=False, int? output_size=None) -> Tensor",
                 reorder_indices),
    define_exact("bucketize_sparse_features(Tensor indices, Tensor lengths, Tensor block_sizes, "
                 "int my_size, Tensor? batch_sizes=None, Tensor? total_num_blocks=None, Tensor? "
                 "boundaries=None, Tensor? boundary_offsets=None, bool keep=False, Tensor? "
                 "keep_per_feature=None) -> (Tensor, Tensor, Tensor, Tensor)",
                 bucketize),
    define_exact("jagged_unique_indices(Tensor indices, Tensor offsets, Tensor hash_size_cumsum, "
                 "Tensor hash_size_offsets) -> (Tensor, Tensor, Tensor, Tensor)",
                 unique),
    define_operator({
        .schema = "segment_sum_csr(Tensor values, Tensor csr_seg, int batch_size=1) -> Tensor",
        .forward = [](Planner& p) { plan_sums(p, false); },
        .differentiable = {"values"},
        .backward = [](Planner& p) { plan_sums(p, true); },
    }),
};

} // namespace
} // namespace serra
