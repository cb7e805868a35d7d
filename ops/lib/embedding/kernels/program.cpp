#include "ops/lib/embedding/kernels/program.h"

#include "serra/dsl/random.h"
#include "serra/dsl/rearrange.h"

namespace serra::ops::embedding {
namespace {

/// Changes nothing in a true layout, but tells the compiler that wide accesses are aligned.
Tile aligned(const Tile& number, i64 multiple) {
  return number & -multiple;
}

i32 word(std::uint32_t bits) {
  return static_cast<i32>(bits);
}

/// A word of random bits for each column. Philox runs once for the row, and a bijective mixer of
/// multiplies and shifts spreads its output along it.
Tile row_noise(const Tile& seed, const Tile& id, const Tile& columns) {
  std::array<Tile, 4> key = random_words(seed, id);
  Tile bits = key[0] + columns * word(0x9E3779B9);
  bits = (bits ^ logical_shift_right(bits, 16)) * word(0x85EBCA6B);
  bits = (bits ^ logical_shift_right(bits, 13)) * word(0xC2B2AE35);
  return bits ^ logical_shift_right(bits, 16) ^ key[1];
}

/// Adds random bits below the last place of `dtype`, and truncates toward zero.
Tile round_at_random(const Tile& x, DType dtype, const Tile& noise) {
  const bool half = dtype == DType::f16;
  const i32 dropped = half ? 0x1fff : 0xffff;
  Tile size = abs(x);
  // Subnormal halves are spaced as the least normal ones are, so they round among those.
  Tile lift = half ? select(size < 0x1p-14F, 0x1p-14F, 0.F) : scalar<f32>(0);
  Tile cut = bitcast<f32>((bitcast<i32>(size + lift) + (noise & dropped)) & ~dropped) - lift;
  cut = minimum(cut, half ? 65504.F : 0x1.fep127F);
  return select(size < inf<f32>, select(x < 0, -cut, cut), x);
}

} // namespace

void CompensatedSum::add(const Tile& term) {
  Tile owed = term + lost, next = total + owed, error = owed - (next - total);
  // The error of an infinite sum is NaN, which must not replace it.
  lost = select(abs(error) < inf<f32>, error, 0);
  total = next;
}

void Summation::choose(const Tile& longest, int step,
                       const std::function<void(const Summation&)>& body) {
  // At worst, a plain sum of 128 terms is off by 127 · 2^-24, or 7.6e-6.
  const int block = chunk_items * step;
  if_(longest <= block, [&] { body(Summation(std::nullopt)); }, [&] { body(Summation(block)); });
}

Tile Summation::operator()(const Span& all, const Shape& shape,
                           const std::function<Tile(const Span&)>& plain_sum) const {
  if (!block_)
    return plain_sum(all);
  CompensatedSum blocks(zeros<f32>(shape));
  for (Tile at : range(all.begin, all.end, *block_))
    blocks.add(plain_sum({at, minimum(at + *block_, all.end)}));
  return blocks.total;
}

Feature::Feature(const Views& bags, const Tile& number, int multiple)
    : number(number), bags_(bags), multiple_(multiple) {
  const View& layout = bags[2];
  auto field = [&](int which) { return load(layout, {number, which}); };
  start = aligned(field(Field::start), multiple);
  rows = field(Field::rows);
  width = aligned(field(Field::width), multiple);
  pitch = aligned(field(Field::pitch), multiple);
  column = aligned(field(Field::column), multiple);
  first_id = field(Field::first_id);
  if (bags.size() > 3) {
    first_bag = load(bags[3], {number, 0});
    bag_count = load(bags[3], {number + 1, 0}) - first_bag;
  } else {
    bag_count = (bags[1].rows() - 1) / layout.rows();
    first_bag = number * bag_count;
  }
}

Range Feature::own_bags(int count) const {
  Tile first = program_id(0) * count;
  return range(first, minimum(first + count, bag_count));
}

Tile Feature::longest_own_bag(int count) const {
  Tile first = first_bag + program_id(0) * count;
  auto offsets = [&](const Tile& from) { return cast<i64>(load(bags_[1], {from}, {count})); };
  return max(offsets(first + 1) - offsets(first));
}

Span Feature::span(const Tile& first, const Operand& count) const {
  auto offset = [&](const Tile& bag) { return cast<i64>(load(bags_[1], {first_bag + bag})); };
  Tile begin = clamp(offset(first), 0, indices().rows());
  return {begin, clamp(offset(first + count), begin, indices().rows())};
}

View Feature::block(const View& out) const {
  if (out.rank() == 2)
    return out.slice(1, column, column + width);
  Tile first = aligned(load(bags_[3], {number, 1}), multiple_), step = out.stride(0);
  return {out.data() + first * step, {bag_count, width}, {width * step, step}};
}

View Feature::rows_in(const View& flat) const {
  return {flat.data() + start, {rows, width}, {pitch, 1}};
}

void Feature::confine_to(const View& weights, bool is_packed) {
  const bool quantized = weights.dtype() == DType::i8;
  const i64 granule = is_packed ? packed_header_bytes : quantized ? header_bytes : multiple_;
  pitch = aligned(maximum(pitch, 0), granule);
  start = aligned(clamp(start, 0, weights.rows()), granule);
  rows = clamp(rows, 0, (weights.rows() - start) / pitch);
  width = aligned(clamp(width, 0, quantized ? 2 * pitch : pitch), multiple_);
}

Tile Cache::find(const Tile& id) const {
  Tile set = set_of(id);
  Tile here = load(tags, {set, 0}, {1, cache_ways}, -2) == id;
  Tile way = max(select(here, arange(cache_ways), -1));
  return select((way >= 0) & (id >= 0), set * cache_ways + way, -1);
}

Table::Table(const Views& tables, const Views& cache, const Feature& feature, int bits, int BD,
             bool is_packed)
    : cache_(cache), feature_(feature), bits_(bits), BD_(BD), is_packed_(is_packed),
      values_(feature.rows_in(tables[0])) {
  if (bits > 8)
    return;
  const Tile &start = feature.start, &pitch = feature.pitch;
  const i64 extra = is_packed ? packed_header_bytes : header_bytes;
  Tile codes = is_packed ? start + extra : start,
       header = is_packed ? start : start + pitch - extra;
  values_ = {tables[0].data() + codes, {feature.rows, pitch - extra}, {pitch, 1}};
  headers_ = {tables[1].data() + (header >> 2), {feature.rows, extra / 4}, {pitch >> 2, 1}};
}

void Table::for_each_columns(const View& block,
                             const std::function<void(const Columns&)>& visit) const {
  Views parts = {block};
  if (bits_ == 4 && !is_packed_) {
    Tile half = (feature_.width + 1) >> 1;
    parts = {block.slice(1, 0, half), block.slice(1, half, feature_.width)};
  }
  for (int part = 0; part < std::ssize(parts); ++part)
    for (Tile column : range(0, parts[part].size(1), BD_))
      visit({column, part, parts[part]});
}

Tile Table::read(const Tile& row, const Tile& column, int part) const {
  if (is_packed_) {
    Tile bytes =
        cast<i32>(load(values_, {row, bits_ == 4 ? column >> 1 : column}, {1, BD_ * bits_ / 8})) &
        255;
    Tile codes = bits_ == 4 ? interleave(bytes & 15, bytes >> 4) : bytes;
    Tile header = bitcast<i32>(load(headers_, {row, 0}));
    auto half = [](const Tile& word) { return cast<f32>(bitcast<f16>(cast<i16>(word))); };
    return cast<f32>(codes) * half(header) + half(header >> 16);
  }
  if (bits_ <= 8) {
    Tile bytes = cast<i32>(load(values_, {row, column}, {1, BD_}));
    Tile codes = (bytes >> (4 * part)) & ((1 << bits_) - 1);
    return cast<f32>(codes) * load(headers_, {row, 0}) + load(headers_, {row, 1});
  }
  if (cache_.empty())
    return cast<f32>(load(values_, {row, column}, {1, BD_}));
  const Cache cache(cache_);
  Tile slot = cache.find(select(feature_.has(row), feature_.first_id + row, -1));
  Tile cached = load(cache.rows.slice(1, 0, feature_.width), {slot, column}, {1, BD_});
  Tile in_place = load(values_, {select(slot < 0, row, -1), column}, {1, BD_});
  return select(slot < 0, cast<f32>(in_place), cast<f32>(cached));
}

Rounding::Rounding(bool stochastic, const Tile& seed, const View& counters)
    : stochastic_(stochastic),
      seed_(load(counters, {int{Counter::seed}}, {}, seed) +
            load(counters, {int{Counter::updates}}) * 0x5851F42D4C957F2DLL) {}

void Rounding::store_row(const View& rows, const Tile& row, const Tile& column, const Tile& values,
                         const Tile& id) const {
  if (!stochastic_ || rows.dtype() == DType::f32 || rows.dtype() == values.dtype())
    return store(rows, {row, column}, values);
  Tile columns = expand_dims(cast<i32>(column) + arange(values.size(1)), 0);
  store(rows, {row, column},
        round_at_random(cast<f32>(values), rows.dtype(), row_noise(seed_, id, columns)));
}

void Items::for_each_run(int count,
                         const std::function<void(const Tile&, const Span&)>& visit) const {
  Tile first = program_id(0) * count;
  for (Tile at : range(first, minimum(first + count, items.rows()))) {
    Tile own = key(at);
    if_((own >= 0) & (own != key(at - 1)), [&] {
      Tile end = at + 1;
      while_([&] { return key(end) == own; },
             [&] { end += select(key(end + chunk_items) == own, chunk_items, 1); });
      visit(own, {at, end});
    });
  }
}

} // namespace serra::ops::embedding
