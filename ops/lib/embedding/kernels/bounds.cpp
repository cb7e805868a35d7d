// Finds and repairs bad offsets and indices, with the results and the count of a walk through the
// bags in order, on every device.
//
// Repairing bag after bag makes the offsets the running maximum of themselves, clamped to [0, n].
// Many programs screen them, and only if one objects does a single program take that maximum.

#include "jit/lib/plan/report_error.h"
#include "ops/lib/embedding/kernels/program.h"

namespace serra::ops::embedding {
namespace {

/// A count of violations, and the first of them.
struct Tally {
  void add(const Tile& bad, const Tile& positions, const Tile& values) {
    if_(count == 0, [&] {
      position = min(select(bad, positions, highest<i64>));
      value = sum(select(positions == position, values, 0));
    });
    count += sum(bad);
  }

  void write(const View& finding, const Operand& feature) const {
    store(finding, {int{Finding::violations}}, count);
    store(finding, {int{Finding::position}}, position);
    store(finding, {int{Finding::value}}, value);
    store(finding, {int{Finding::feature}}, feature);
  }

  Tile count = scalar<i64>(0), position = scalar<i64>(0), value = scalar<i64>(0);
};

/// This program's share of a span, along axis 0 of the grid.
Span own_share(const Span& all) {
  Tile share = ceil_div(all.end - all.begin, num_programs(0));
  Tile begin = all.begin + program_id(0) * share;
  return {begin, minimum(begin + share, all.end)};
}

void screen_offsets(const Dense<>& offsets, const Dense<i32>& flags, const Scalar<i64>& n,
                    Const<int> BM) {
  Span own = own_share({scalar<i64>(0), offsets.rows()});
  Tile bad = zeros<bool>({BM});
  for (Tile at : range(own.begin, own.end, BM)) {
    Tile positions = at + arange(BM), here = cast<i64>(load(offsets, {at}, {BM}));
    Tile wrong =
        (here < load(offsets, {at - 1}, {BM})) | ((positions == offsets.rows() - 1) & (here != n));
    bad |= wrong & (positions < own.end);
  }
  store(flags, {program_id(0)}, max(bad));
}

/// Finds what the host's check would in this program's share, and repairs nothing.
void find_bad_offsets(const Dense<>& offsets, const Dense<i64>& findings, const Scalar<i64>& n,
                      const Scalar<bool>& allows_spare, Const<int> BM) {
  Span own = own_share({scalar<i64>(0), offsets.rows()});
  Tally tally;
  for (Tile at : range(own.begin, own.end, BM)) {
    Tile positions = at + arange(BM), here = cast<i64>(load(offsets, {at}, {BM}));
    Tile ends_early = (positions == offsets.rows() - 1) & (here != n) & !allows_spare;
    Tile bad =
        ((here < load(offsets, {at - 1}, {BM})) | (here > n) | ends_early) & (positions < own.end);
    if_(max(bad), [&] { tally.add(bad, positions, here); });
  }
  tally.write(findings[program_id(0)], -1);
}

void repair_offsets(const Dense<>& offsets, const Dense<i32>& flags, const Dense<i64>& finding,
                    const Scalar<i64>& n, Const<int> BM) {
  Tile flagged = scalar<i32>(0), last = offsets.rows() - 1;
  for (Tile at : range(0, flags.rows(), BM))
    flagged |= max(load(flags, {at}, {BM}));
  Tally tally;
  if_(flagged != 0, [&] {
    tally.position = last;
    tally.value = cast<i64>(load(offsets, {last}));
    tally.count = cast<i64>(tally.value != n);
    Tile floor = scalar<i64>(0);
    for (Tile at : range(0, offsets.rows(), BM)) {
      Tile positions = at + arange(BM);
      Tile given = select(positions < last, cast<i64>(load(offsets, {at}, {BM})), n);
      Tile peaks = scan(given, 0, [](const Tile& a, const Tile& b) { return maximum(a, b); });
      Tile repaired = clamp(peaks, floor, n), bad = repaired != given;
      tally.add(bad, positions, given);
      // The first bag answers for both its ends, and counts once.
      tally.count -= cast<i64>(sum(bad & (positions < 2)) == 2);
      floor = max(repaired);
      store(offsets, {at}, repaired);
    }
  });
  tally.write(finding, -1);
}

void check_indices(const DenseList<>& bags, const Dense<i64>& findings, Const<bool> repairs,
                   Const<int> BM) {
  const Feature feature(bags, program_id(1));
  Span own = own_share(feature.span(scalar<i64>(0), feature.bag_count));
  View indices = own.of(feature.indices());
  Tally tally;
  for (Tile at : range(0, indices.rows(), BM)) {
    Tile rows = cast<i64>(load(indices, {at}, {BM}, -1));
    Tile bad = (rows < -1) | (rows >= feature.rows);
    if_(max(bad), [&] {
      tally.add(bad, own.begin + at + arange(BM), rows);
      // An empty table has no row 0.
      if (repairs)
        store(indices, {at}, select(bad, select(feature.rows > 0, 0, -1), rows));
    });
  }
  tally.write(findings[feature.number * num_programs(0) + program_id(0)], feature.number);
}

/// Gives the first finding that has a violation.
View add_up(const View& findings, const View& summary, int BM) {
  View counts = findings.select(1, int{Finding::violations});
  Tile total = scalar<i64>(0), first = findings.rows();
  for (Tile at : range(0, counts.rows(), BM)) {
    Tile some = load(counts, {at}, {BM});
    total += sum(some);
    first = minimum(first, min(select(some > 0, at + arange(BM), first)));
  }
  Tile fields = load(findings[first], {0}, {Finding::count});
  store(summary, {0}, select(arange(Finding::count) == int{Finding::violations}, total, fields));
  return findings[first];
}

void summarize(const Dense<i64>& findings, const Dense<i64>& summary, Const<int> BM) {
  add_up(findings, summary, BM);
}

/// Its messages are those of `bounds_messages`.
void report(const Dense<i64>& findings, const Dense<i64>& summary, const Dense<i64>& word,
            const Scalar<i64>& code, const Scalar<i64>& n, const Scalar<bool>& allows_spare,
            Const<int> BM) {
  const View first = add_up(findings, summary, BM);
  const auto field = [&](int which) { return load(first, {which}); };
  if_(field(Finding::violations) > 0, [&] {
    const Tile feature = field(Finding::feature);
    plan::report_error(word, code, select(feature < 0, cast<i32>(allows_spare), 2),
                       {field(Finding::position), field(Finding::value), n, feature});
  });
}

const jit::Definition definitions[] = {
    {"embedding_screen_offsets", screen_offsets},     {"embedding_repair_offsets", repair_offsets},
    {"embedding_find_bad_offsets", find_bad_offsets}, {"embedding_check_indices", check_indices},
    {"embedding_summarize_bounds", summarize},        {"embedding_report_bounds", report},
};

} // namespace
} // namespace serra::ops::embedding
