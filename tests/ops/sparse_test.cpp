// The operators that prepare ids for sharded tables, against loops on the host.

#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

#include <numeric>
#include <set>

namespace serra::test {
namespace {

using Numbers = std::vector<i64>;
using Named = std::map<std::string, Argument>;
using Outputs = std::vector<Values>;

Values reals(const Numbers& numbers) {
  return {numbers.begin(), numbers.end()};
}

Numbers drawn(i64 count, double high, int seed, double low = 0) {
  const Values values = random_values(DType::i64, count, seed, low, high);
  return {values.begin(), values.end()};
}

Numbers offsets(const Numbers& lengths) {
  Numbers sums(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), sums.begin() + 1);
  return sums;
}

struct Caller {
  Tensor integers(const Numbers& numbers) const { return upload(stream, dtype, reals(numbers)); }

  Outputs operator()(const char* name, const Named& named) const {
    const Operator& op = find_operator(name);
    const Arguments in(op.schema, named);
    Results results = op.shapes(stream, in);
    for (Tensor& out : results.outputs)
      out = poisoned(stream, out.dtype(), out.shape());
    op.forward(stream, in, results);
    stream.synchronize();
    Outputs all(results.outputs.size());
    std::ranges::transform(results.outputs, all.begin(), download);
    return all;
  }

  /// For an operator that adds up, or moves, the elements `sources` of a float argument into the
  /// elements `targets` of its first output.
  void check_linear(const char* name, Named named, const Dims& shape, const Numbers& sources,
                    const Numbers& targets) const {
    const Operator& op = find_operator(name);
    const Tensor x = random_tensor(stream, DType::f32, shape, 1),
                 dx = poisoned(stream, DType::f32, shape);
    named[op.differentiable[0]] = x;
    const Arguments in(op.schema, named);
    const Tensor grad =
        random_tensor(stream, DType::f32, op.shapes(stream, in).outputs[0].shape(), 2);
    op.backward(stream, in, {}, grad, {{op.differentiable[0], dx}});
    const Values values = download(x), upstream = download(grad);
    Values expected(upstream.size()), gradient(values.size());
    for (std::size_t at = 0; at < sources.size(); ++at) {
      const i64 target = targets.empty() ? static_cast<i64>(at) : targets[at];
      expected[target] += values[sources[at]];
      gradient[sources[at]] += upstream[target];
    }
    CHECK(relative_error((*this)(name, named)[0], expected) <=
          (op.exact ? 0 : tolerance(DType::f32)));
    CHECK(relative_error(download(dx), gradient) <= tolerance(DType::f32));
  }

  const Stream& stream;
  DType dtype = DType::i64;
};

/// Three features of 50 bags, of which one is longer than a program's share.
Numbers uneven_lengths() {
  Numbers lengths = drawn(150, 4, 1);
  lengths[70] = 9000;
  return lengths;
}

} // namespace

DEVICE_TEST_CASE("positions are summed, numbered and inverted", "[sparse]") {
  const Caller call{stream, DType::i32};
  const Numbers lengths = uneven_lengths(), starts = offsets(lengths);
  CHECK(call("asynchronous_inclusive_cumsum", {{"t_in", call.integers({3, -5, 4})}})[0] ==
        Values{3, -2, 2});
  CHECK(call("asynchronous_exclusive_cumsum", {{"t_in", call.integers({3, -5, 4})}})[0] ==
        Values{0, 3, -2});

  CHECK(call("asynchronous_inclusive_cumsum", {{"t_in", call.integers({})}})[0].empty());

  Numbers reversed(lengths.size()), positions, sources;
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  for (const i64 length : lengths)
    for (i64 at = 0; at < length; ++at)
      positions.push_back(at);
  for (const i64 bag : reversed)
    for (i64 at = starts[bag]; at < starts[bag + 1]; ++at)
      sources.push_back(at);
  CHECK(call("offsets_range", {{"offsets", call.integers({starts.begin(), starts.end() - 1})},
                               {"range_size", starts.back()}})[0] == reals(positions));
  CHECK(call("expand_into_jagged_permute",
             {{"permute", call.integers(reversed)},
              {"input_offset", call.integers(starts)},
              {"output_offset", call.integers(offsets({lengths.rbegin(), lengths.rend()}))},
              {"output_size", starts.back()}})[0] == reals(sources));
  Numbers inverse(sources.size());
  for (i64 at = 0; const i64 source : sources)
    inverse[source] = at++;
  CHECK(call("invert_permute", {{"permute", call.integers(sources)}})[0] == reals(inverse));
  CHECK_THROWS_WITH(call("invert_permute", {{"permute", call.integers({0, 2, 2})}}),
                    says("leaves out 1"));
  CHECK_THROWS_WITH(
      call("offsets_range", {{"offsets", call.integers({0, 9})}, {"range_size", i64{4}}}),
      says("offsets"));
}

DEVICE_TEST_CASE("features, rows, columns and sums have gradients", "[sparse]") {
  const Caller call{stream};
  const Numbers lengths = uneven_lengths(), starts = offsets(lengths), permute{2, 1, 2};
  Numbers sources, targets, moved;
  for (const i64 feature : permute) {
    moved.insert(moved.end(), &lengths[50 * feature], &lengths[50 * feature] + 50);
    for (i64 at = starts[50 * feature]; at < starts[50 * feature + 50]; ++at)
      sources.push_back(at);
  }
  Named named{{"lengths", call.integers(lengths)},
              {"permute", call.integers(permute)},
              {"batch_size", i64{50}}};
  call.check_linear("permute_sparse_data", named, {starts.back()}, sources, {});
  named["values"] = call.integers(drawn(starts.back(), 9, 2));
  CHECK(call("permute_sparse_data", named)[1] == reals(moved));
  named["permuted_lengths_sum"] = i64{5};
  CHECK_THROWS_WITH(call("permute_sparse_data", named), says("more than the rows of the output"));

  const Numbers rows = drawn(300, 140, 3);
  sources.clear();
  for (i64 at = 0; at < std::ssize(rows) * 5; ++at)
    sources.push_back(rows[at / 5] * 5 + at % 5);
  call.check_linear("select_rows", {{"indices", call.integers(rows)}}, {150, 5}, sources, {});

  sources.clear();
  const Numbers firsts{70, 0, 60, 5}, widths{9, 75, 0, 3};
  for (i64 row = 0; row < 35; ++row)
    for (i64 block = 0, column = 0; block < 4; ++block)
      for (i64 at = 0; at < widths[block]; ++at) {
        sources.push_back(row * 80 + firsts[block] + at);
        targets.push_back(row * 90 + column++);
      }
  named = {
      {"starts", call.integers(firsts)}, {"widths", call.integers(widths)}, {"width", i64{90}}};
  call.check_linear("select_columns", named, {35, 80}, sources, targets);
  named["x"] = random_tensor(stream, DType::f32, {35, 78}, 1);
  CHECK_THROWS_WITH(call("select_columns", named), says("block 0 ends at column 79"));

  sources.resize(900);
  std::iota(sources.begin(), sources.end(), 0);
  targets.assign(900, 2);
  std::fill_n(targets.begin(), 6, 0);
  call.check_linear("segment_sum_csr",
                    {{"csr_seg", call.integers({0, 2, 2, 300})}, {"batch_size", i64{3}}}, {905},
                    sources, targets);
}

DEVICE_TEST_CASE("ids go to their buckets in order", "[sparse]") {
  const Caller call{stream};
  const Numbers lengths = drawn(150, 7, 1), starts = offsets(lengths),
                ids = drawn(starts.back(), 70, 2, -5);
  const Numbers sizes{10, 3, 20}, boundaries{0, 4, 30, 50, 0, 0, 1, 9, 0, 20, 21, 22};
  const Named common{{"indices", call.integers(ids)},
                     {"lengths", call.integers(lengths)},
                     {"block_sizes", call.integers(sizes)},
                     {"my_size", i64{3}}};
  for (const bool is_uneven : {false, true}) {
    CAPTURE(is_uneven);
    Named named = common;
    if (is_uneven)
      named.merge(Named{{"batch_sizes", call.integers({100, 0, 50})},
                        {"boundaries", call.integers(boundaries)},
                        {"boundary_offsets", call.integers({0, 4, 8, 12})}});
    Outputs expected{{}, Values(450), Values(ids.size()), Values(ids.size())};
    for (u64 bucket = 0; bucket < 3; ++bucket)
      for (i64 bag = 0; bag < 150; ++bag)
        for (i64 at = starts[bag]; at < starts[bag + 1]; ++at) {
          const i64 feature = is_uneven ? bag / 100 * 2 : bag / 50;
          const auto edge = [&](u64 k) -> u64 {
            return is_uneven ? boundaries[4 * feature + k] : k * sizes[feature];
          };
          const auto id = static_cast<u64>(ids[at]);
          const bool is_past = id >= edge(3);
          if (is_past ? id % 3 != bucket : id < edge(bucket) || id >= edge(bucket + 1))
            continue;
          const u64 number = is_past ? id / 3 : id - edge(bucket);
          expected[2][at] = static_cast<double>(expected[0].size());
          expected[3][at] = static_cast<double>(bucket);
          expected[0].push_back(static_cast<double>(number));
          ++expected[1][bucket * 150 + bag];
        }
    CHECK(call("bucketize_sparse_features", named) == expected);
  }
  Named bad = common;
  bad["indices"] = call.integers(drawn(starts.back() + 2, 9, 3));
  CHECK_THROWS_WITH(call("bucketize_sparse_features", bad), says("but leave 2"));
}

DEVICE_TEST_CASE("ads are ordered by feature", "[sparse]") {
  const Caller call{stream, DType::i32};
  // Two features, and requests of one ad and of two.
  const Tensor requests = call.integers({0, 1, 3});
  CHECK(call("reorder_batched_ad_lengths", {{"cat_ad_lengths", call.integers({1, 2, 3, 4, 5, 6})},
                                            {"batch_offsets", requests},
                                            {"num_ads_in_batch", i64{3}},
                                            {"max_batch_size", i64{4}}})[0] ==
        Values{1, 3, 4, 0, 2, 5, 6, 0});
  CHECK(call("reorder_batched_ad_indices",
             {{"cat_ad_offsets", call.integers({0, 1, 1, 3, 4})},
              {"cat_ad_indices", call.integers({7, 8, 9, 5})},
              {"reordered_cat_ad_offsets", call.integers({0, 1, 3, 5, 5, 6, 7})},
              {"batch_offsets", requests},
              {"num_ads_in_batch", i64{3}},
              {"broadcast_indices", true},
              {"output_size", i64{7}}})[0] == Values{7, 8, 9, 8, 9, 5, 5});
}

DEVICE_TEST_CASE("each table's distinct ids are found", "[sparse]") {
  const Caller call{stream};
  // The first two of three features share a table, whose ids need more than 32 bits.
  const Numbers lengths = drawn(60, 20, 1), starts = offsets(lengths);
  Numbers ids = drawn(starts.back(), 90, 2);
  for (i64& id : ids)
    id += id % 3 << 35;
  const std::set<i64> first(ids.begin(), ids.begin() + starts[40]),
      second(ids.begin() + starts[40], ids.end());
  Numbers distinct(first.begin(), first.end()), shares, reverse;
  distinct.insert(distinct.end(), second.begin(), second.end());
  for (i64 at = 0; at < std::ssize(ids); ++at)
    reverse.push_back(std::find(distinct.begin() + (at < starts[40] ? 0 : std::ssize(first)),
                                distinct.end(), ids[at]) -
                      distinct.begin());
  for (const auto& [count, bags] : {std::pair(std::ssize(first), 40), {std::ssize(second), 20}})
    for (i64 bag = 0; bag < bags; ++bag)
      shares.push_back((count + bags - 1 - bag) / bags);
  distinct.resize(ids.size());
  CHECK(call("jagged_unique_indices",
             {{"indices", call.integers(ids)},
              {"offsets", call.integers(starts)},
              {"hash_size_cumsum", call.integers({0, 0, i64{1} << 40, i64{1} << 41})},
              {"hash_size_offsets", call.integers({0, 2, 2, 3})}}) ==
        Outputs{reals(distinct), reals(shares), reals(offsets(shares)), reals(reverse)});
}

DEVICE_TEST_CASE("ids are permuted and bucketed in an exported graph", "[sparse]") {
  graph::Graph g;
  const graph::Size count = g.dimension("N", 0, 100);
  const auto moved = graph::call("permute_sparse_data",
                                 {{"values", g.input("ids", DType::i64, {count})},
                                  {"lengths", g.input("lengths", DType::i64, {2})},
                                  {"permute", g.input("permute", DType::i64, {2})}},
                                 count);
  g.output("out", graph::call("bucketize_sparse_features",
                              {{"indices", moved[0]},
                               {"lengths", moved[1]},
                               {"block_sizes", g.input("sizes", DType::i64, {2})},
                               {"my_size", i64{2}}})[0]);
  const TemporaryDirectory folder;
  Exporter exporter({device.is_cpu() ? "x86-64-v2" : "sm_80"});
  graph::add_model(exporter, "model", g);
  exporter.save(folder.path() / "file");
  graph::Context context(graph::load_model(Export::load(folder.path() / "file"), "model", device),
                         stream);
  const Caller call{stream};
  CHECK(download(context
                     .run({{"ids", call.integers({7, 1, 2, 9, 0})},
                           {"lengths", call.integers({2, 3})},
                           {"permute", call.integers({1, 0})},
                           {"sizes", call.integers({5, 5})}})
                     .at("out")) == Values{2, 0, 1, 4, 2});
}

} // namespace serra::test
