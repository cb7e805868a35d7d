// Kernels that number, sum or reorder the elements of segments.

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/pieces.h"
#include "ops/lib/core/kernels/sums.h"
#include "serra/dsl/control.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

/// out[offsets[b] + i] = i, plus sources[permute[b]] if those two are given.
void number_segments(const Dense<>& offsets, const DenseList<>& origins, const Dense<>& out,
                     Const<int> share, Const<int> BM, Const<bool> overshoots) {
  fill_segments(out, offsets, {share, BM, overshoots}, [&](const Tile& segment, const Tile& at) {
    if (origins.empty())
      return at + arange(BM);
    Tile first = load(origins[1], {load(origins[0], {segment})});
    return select(segment < origins[0].rows(), first + at + arange(BM), 0);
  });
}

void invert_permutation(const Dense<>& permute, const Dense<>& out, const Scalar<i64>& share,
                        Const<int> BM) {
  Tile first = program_id(0) * share;
  for (Tile at : range(first, first + share, BM)) {
    Tile place = load(permute, {at}, BM == 1 ? Shape() : Shape{BM}, -1);
    store(element(out, place), BM == 1 ? at : at + arange(BM), (place >= 0) & (place < out.rows()));
  }
}

/// Its launch is there for the checks that a GPU makes within it.
void only_check(const Dense<>&) {}

/// Visits this program's BS segments of `values`, and the rest of it as one more.
void for_each_span(const View& values, const View& offsets, const Tile& scale, int BS,
                   const std::function<void(const Tile&, const View&)>& visit) {
  Tile first = program_id(0) * BS;
  for (Tile b : range(first, minimum(first + BS, offsets.rows()))) {
    Tile end = select(b + 1 < offsets.rows(), load(offsets, {b + 1}) * scale, values.rows());
    visit(b, values.slice(0, load(offsets, {b}) * scale, end));
  }
}

void sum_spans(const Dense<>& values, const Dense<>& offsets, const Dense<>& out,
               const Scalar<i64>& scale, Const<int> BS, Const<int> BM) {
  for_each_span(values, offsets, scale, BS, [&](const Tile& b, const View& span) {
    if (is_floating(span.dtype())) {
      RunningSum total({BM});
      for (Tile at : range(0, span.rows(), BM))
        total.add(cast<f32>(load(span, {at}, {BM})));
      return store(out, {b}, sum(total.value()));
    }
    Tile total = zeros({BM}, span.dtype());
    for (Tile at : range(0, span.rows(), BM))
      total += load(span, {at}, {BM});
    store(out, {b}, sum(total));
  });
}

void spread_spans(const Dense<>& values, const Dense<>& offsets, const Dense<>& sums,
                  const Scalar<i64>& scale, Const<int> BS, Const<int> BM) {
  for_each_span(values, offsets, scale, BS, [&](const Tile& b, const View& span) {
    for (Tile at : range(0, span.rows(), BM))
      store(span, {at}, broadcast(load(sums, {b}), {BM}));
  });
}

/// Bags go from the order [request, feature, ad] to [feature, ad]. With `offsets`, those of the
/// input and of the output, a bag has any number of elements, and otherwise one.
void reorder_ads(const Dense<>& x, const Dense<>& requests, const DenseList<>& offsets,
                 const Dense<>& out, const Scalar<i64>& features, const Scalar<i64>& pitch,
                 Const<bool> broadcasts, Const<int> BM) {
  Tile request = program_id(0), first = cast<i64>(load(requests, {request}));
  Tile ads = clamp(load(requests, {request + 1}) - first, 0, pitch);
  auto bags = [&](int side, const View& all, const Tile& begin, const Operand& count) {
    auto place = [&](const Tile& bag) {
      return offsets.empty() ? bag : load(offsets[side], {bag});
    };
    return all.slice(0, place(begin), place(begin + count));
  };
  for (Tile feature : range(program_id(1), features, num_programs(1))) {
    View to = bags(1, out, feature * pitch + first, ads);
    View from = broadcasts ? bags(0, x, request * features + feature, 1)
                           : bags(0, x, first * features + feature * ads, ads);
    for (Tile copy : range(broadcasts ? ads : scalar<i64>(1)))
      for (Tile at : range(0, from.rows(), BM))
        store(to.slice(0, copy * from.rows(), (copy + 1) * from.rows()), {at},
              load(from, {at}, {BM}));
  }
}

const jit::Definition definitions[] = {
    {"number_segments", number_segments}, {"invert_permutation", invert_permutation},
    {"only_check", only_check},           {"sum_spans", sum_spans},
    {"spread_spans", spread_spans},       {"reorder_ads", reorder_ads},
};

} // namespace
} // namespace serra::ops
