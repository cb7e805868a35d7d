// For each sample and group of channels, with its mean and biased variance:
//
//     y = (x − mean) / √(variance + eps) · gamma + beta
//
// Means are kept relative to each group's first value, and a tile is measured about the mean so far
// and then merged by Chan's formula. So no sum ever holds the square of a large mean.

#include "ops/lib/kernels/group_norm.h"

#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

/// Of one set of values in each row.
struct Moments {
  /// Those of the union of the sets along each row. An empty set must have 0 for all three.
  Moments pooled() const {
    Tile total = sum(count, 1, keep_dims);
    Tile centre = sum(count * mean, 1, keep_dims) / maximum(total, 1);
    Tile apart = select(count > 0, mean - centre, 0);
    return {total, centre, sum(squares + count * apart * apart, 1, keep_dims)};
  }

  void absorb(const Moments& other) {
    Tile share = other.count / maximum(count + other.count, 1);
    Tile apart = other.mean - mean;
    squares += other.squares + apart * apart * count * share;
    mean += apart * share;
    count += other.count;
  }

  Tile count, mean, squares;
};

class Strip {
public:
  explicit Strip(const GroupNormProgram& in)
      : in_(in), tile_{in.tiles.rows, in.tiles.columns}, width_(in.channels / in.groups),
        slots_(static_cast<i64>(std::bit_ceil(static_cast<unsigned>(in.tiles.groups)))),
        first_group_(program_id(0) * in.tiles.groups), x_(own(in.x[program_id(2)])) {}

  Moments nothing() const {
    Tile zero = zeros<f32>({slots_, 1});
    return {zero, zero, zero};
  }

  Moments measure() const {
    Moments groups = nothing();
    for (Tile column : range(0, x_.size(2), tile_[1])) {
      Tile origin = origins(column);
      Tile zero = zeros<f32>({1, tile_[1]});
      Moments each{scalar<f32>(0), zero, zero};
      for_each_tile([&](const Tile& line, const Tile& row) {
        Tile centre = origin + each.mean;
        Tile live = expand_dims(row + arange(tile_[0]) < x_.size(1), 1);
        Tile apart = select(live, read(line, row, column) - centre, 0);
        Tile count = cast<f32>(minimum(x_.size(1) - row, tile_[0]));
        Tile total = sum(apart, 0, keep_dims), drift = total * (1 / count);
        each.absorb(
            {count, centre - origin + drift, sum(apart * apart, 0, keep_dims) - total * drift});
      });
      Tile member = members(column);
      Moments channels{select(member, each.count, 0), select(member, each.mean, 0),
                       select(member, each.squares, 0)};
      groups.absorb(channels.pooled());
    }
    return groups;
  }

  void save(const Moments& moments) const {
    Index at{0, program_id(1)};
    store(partials(0), at, moments.count);
    store(partials(1), at, moments.mean);
    store(partials(2), at, moments.squares);
  }

  Moments restore() const {
    auto all = [&](int moment) {
      return load(partials(moment), {0, 0}, {slots_, max_group_norm_chunks});
    };
    return Moments{all(0), all(1), all(2)}.pooled();
  }

  void apply(const Moments& groups) const {
    View out = own(in_.out[program_id(2)]);
    Tile inverse = rsqrt(maximum(groups.squares, 0) / groups.count + in_.eps);
    for (Tile column : range(0, x_.size(2), tile_[1])) {
      Tile member = members(column), origin = origins(column);
      auto spread = [&](const Tile& each) { return sum(select(member, each, 0), 0, keep_dims); };
      auto factor = [&](const View& all) {
        return expand_dims(cast<f32>(load(own(all), {column}, {tile_[1]})), 0);
      };
      Tile mean = spread(groups.mean), scale = spread(inverse);
      if (in_.gamma)
        scale *= factor(*in_.gamma);
      // The shift makes up for what the centre loses to rounding.
      Tile centre = origin + mean;
      Tile shift = (centre - origin - mean) * scale;
      if (in_.beta)
        shift += factor(*in_.beta);
      for_each_tile([&](const Tile& line, const Tile& row) {
        store(out[line], {row, column},
              in_.finish((read(line, row, column) - centre) * scale + shift));
      });
    }
  }

private:
  /// The strip's part of an array whose last axis is the channels.
  View own(const View& all) const {
    return all.slice(-1, first_group_ * width_, (first_group_ + in_.tiles.groups) * width_);
  }

  /// [groups of the strip, chunks].
  View partials(int moment) const {
    Tile chunks = num_programs(1);
    Tile start = (program_id(2) * group_norm_moments + moment) * in_.groups * chunks;
    return View(in_.partials + start, {in_.groups, chunks}, {chunks, 1})
        .slice(0, first_group_, first_group_ + in_.tiles.groups);
  }

  Tile group_of(const Tile& column) const {
    return expand_dims((cast<i32>(column) + arange(tile_[1])) / width_, 0);
  }
  Tile exists(const Tile& column) const {
    return expand_dims(column + arange(tile_[1]) < x_.size(2), 0);
  }
  /// Whether each group, down the rows, has each channel.
  Tile members(const Tile& column) const {
    return (group_of(column) == expand_dims(arange(slots_), 1)) & exists(column);
  }
  /// The first value of each channel's group.
  Tile origins(const Tile& column) const {
    Tile first = cast<i64>(group_of(column)) * width_ * x_.stride(2);
    return cast<f32>(load(x_.data() + first, exists(column) & (x_.size(0) * x_.size(1) > 0)));
  }

  Tile read(const Tile& line, const Tile& row, const Tile& column) const {
    return cast<f32>(load(x_[line], {row, column}, tile_));
  }

  /// Visits the tiles of pixels in this program's chunk.
  void for_each_tile(const std::function<void(const Tile& line, const Tile& row)>& visit) const {
    Tile per_line = ceil_div(x_.size(1), tile_[0]);
    Tile steps = x_.size(0) * per_line;
    Tile share = ceil_div(steps, num_programs(1));
    Tile first = program_id(1) * share;
    for (Tile step : range(first, minimum(first + share, steps)))
      visit(step / per_line, step % per_line * tile_[0]);
  }

  const GroupNormProgram& in_;
  Shape tile_;
  i64 width_, slots_;
  Tile first_group_;
  View x_;
};

void group_norm(const Dense<>& x, const Dense<>& out, const DenseList<>& gamma,
                const DenseList<>& beta, const Ptr<f32>& partials, const Scalar<i32>& phase,
                const Scalar<f32>& eps, Const<i64> channels, Const<i64> groups, Const<bool> swish,
                Const<int> rows, Const<int> columns, Const<int> strip) {
  auto optional = [](const std::vector<View>& list) {
    return list.empty() ? std::nullopt : std::optional(list.front());
  };
  trace_group_norm({.x = x,
                    .out = out,
                    .gamma = optional(gamma),
                    .beta = optional(beta),
                    .partials = partials,
                    .phase = phase,
                    .eps = eps,
                    .channels = channels,
                    .groups = groups,
                    .tiles = {rows, columns, strip},
                    .finish = [=](const Tile& y) { return swish ? y * sigmoid(y) : y; }});
}

const jit::Definition definition(group_norm_kernel, group_norm);

} // namespace

void trace_group_norm(const GroupNormProgram& in) {
  auto is = [&](GroupNormPhase phase) { return in.phase == static_cast<int>(phase); };
  Strip strip(in);
  Moments moments = strip.nothing();
  if_(
      is(GroupNormPhase::apply), [&] { moments = strip.restore(); },
      [&] { moments = strip.measure(); });
  if_(is(GroupNormPhase::measure), [&] { strip.save(moments); }, [&] { strip.apply(moments); });
}

} // namespace serra::ops
