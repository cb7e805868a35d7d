// Checks and launches the batched products. Each gradient is another of the four.

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/lengths.h"
#include "ops/lib/operators.h"
#include "ops/lib/schedule.h"
#include "ops/lib/tuning.h"
#include "serra/dsl/math.h"

namespace serra::ops {
namespace {

/// Stands for the size of an axis that differs from segment to segment.
constexpr i64 varies = 64;

/// Of a product of `rows` by `depth` and `depth` by `columns`, for each segment of `jagged`.
struct Sizes {
  const JaggedTensor& jagged;
  i64 rows, columns, depth;
  /// Whether an operand is read across its rows.
  bool transposed = false;
};

struct Tiling {
  int rows, columns, depth;
  LaunchOptions options;
};

/// Launches the products of one call. Each method fills `out`, if the call writes it.
class Products {
public:
  Products(const Call& call, i64 bound, bool tf32) : call_(call), bound_(bound), tf32_(tf32) {
    call.check_bound(bound);
  }

  /// A_b · b[b].
  void jagged_by_dense(const Tensor& out, const JaggedTensor& a, const Tensor& b) const {
    if (!call_.writes(out))
      return;
    auto grid = [&](i64 rows, i64 columns) {
      return Grid(jagged_grid(a, rows), ceil_div(out.size(1), columns));
    };
    launch<jagged_dense_product_kernel>({a, varies, out.size(1), b.size(1), b.stride(2) != 1}, grid,
                                        a, b, out, bound_);
  }

  /// A_bᵀ · B_b.
  void over_rows(const Tensor& out, const JaggedTensor& a, const Tensor& b) const {
    if (!call_.writes(out))
      return;
    auto grid = [&](i64 rows, i64 columns) {
      return Grid(out.size(0), ceil_div(out.size(1), rows), ceil_div(out.size(2), columns));
    };
    launch<jagged_jagged_product_kernel>({a, out.size(1), out.size(2), varies}, grid, a, b, out,
                                         bound_, long_first(call_, a, a, bound_));
  }

  /// A_b · B_b or A_bᵀ · B_b, for blocks A.
  void blocks_by_jagged(const JaggedTensor& out, const JaggedTensor& a, bool transposed,
                        const JaggedTensor& b) const {
    if (!call_.writes(out.values))
      return;
    i64 width = out.values.size(1);
    auto grid = [&](i64 rows, i64 columns) {
      return Grid(jagged_grid(out, rows), ceil_div(width, columns));
    };
    launch<array_product_kernel>({out, varies, width, varies, transposed}, grid, a, b, out, bound_,
                                 long_first(call_, out, b, bound_), transposed);
  }

  /// The blocks A_b · B_bᵀ.
  void row_by_row(const JaggedTensor& out, const JaggedTensor& a, const JaggedTensor& b) const {
    if (call_.writes(out.values))
      launch<block_product_kernel>(
          {a, varies, varies, a.values.size(1)}, [&](i64, i64) { return block_grid(out); }, a, b,
          out, bound_);
  }

private:
  Tiling tiling(const Sizes& sizes) const {
    const auto& [jagged, rows, columns, depth, transposed] = sizes;
    const DType dtype = jagged.values.dtype();
    Device device = call_.stream().device();
    if (device.is_cpu())
      return {tile_size(rows, 16, 128), tile_size(columns, 16, 128), tile_size(depth, 16, 128)};
    // The largest of these gives each thread of four warps 64 accumulators.
    return {64,
            tile_size(columns, 32, 128),
            dtype == DType::f32 ? 16 : 32,
            {.stages = 3, .allow_tf32 = tf32_ && has_tf32(device, dtype)}};
  }

  /// `grid` is a function of a tile's rows and columns.
  template <const jit::LibraryKernel& kernel, class... Arguments>
  void launch(const Sizes& sizes, const auto& grid, const Arguments&... arguments) const {
    static const auto& tuner = *new Autotuner(kernel.name(), neighbours(3));
    const auto [rows, columns, depth, options] = tiling(sizes);
    const auto& [values, offsets] = sizes.jagged;
    const TuningKey key{
        .dtype = values.dtype(),
        .widths = {sizes.rows, sizes.columns, sizes.depth},
        .rows = values.size(0),
        .batch = offsets.size(0) - 1,
        .bound = bound_,
        .extra = flags({{"transposed", sizes.transposed}, {"tf32", options.allow_tf32}})};
    const TileConfig first{{rows, columns, depth}, options.warps, options.stages};
    tuner.launch(call_.stream(), key, first, [&](const TileConfig& config) {
      const Dims& tiles = config.tiles;
      kernel().launch(call_.stream(), grid(tiles[0], tiles[1]), config.options(options.allow_tf32),
                      arguments..., tiles[0], tiles[1], tiles[2]);
    });
  }

  const Call& call_;
  i64 bound_;
  bool tf32_;
};

/// Gives the number of segments.
i64 declare(Call& call, const JaggedTensor& x, int x_rank, const Tensor& y, int y_rank) {
  call.input({"x", x.values}, x_rank);
  call.input({"y", y}, y_rank);
  call.check_same_dtype({"x", x.values}, {"y", y});
  return call.offsets({"x_offsets", x.offsets}, x.values.size(0));
}

// Each of these declares an operator's inputs and gives the shape of its output.

Dims jagged_dense_shape(Call& call, const JaggedTensor& x, const Tensor& y) {
  declare(call, x, 2, y, 3);
  call.check_batch({"y", y});
  call.check_same_size({"x", x.values}, 1, {"y", y}, 1);
  return {x.values.size(0), y.size(2)};
}

Dims jagged_jagged_shape(Call& call, const JaggedTensor& x, const Tensor& y) {
  i64 batch = declare(call, x, 2, y, 2);
  call.check_same_size({"x", x.values}, 0, {"y", y}, 0);
  return {batch, x.values.size(1), y.size(1)};
}

Dims array_jagged_shape(Call& call, const JaggedTensor& x, const JaggedTensor& y) {
  declare(call, x, 1, y.values, 2);
  call.offsets({"y_offsets", y.offsets}, y.values.size(0));
  Lengths sides = read_lengths(call, y.offsets);
  check_blocks(call, {"x_offsets", x.offsets}, sides, sides);
  return y.values.shape();
}

/// No shape tells this one's size.
void declare_block_bmm(Call& call, const JaggedTensor& x, const JaggedTensor& y,
                       const Tensor& z_offsets, i64 z_elements = INT64_MAX) {
  declare(call, x, 2, y.values, 2);
  call.check_same_size({"x", x.values}, 1, {"y", y.values}, 1);
  call.offsets({"y_offsets", y.offsets}, y.values.size(0));
  call.offsets({"z_offsets", z_offsets}, z_elements);
  check_blocks(call, {"z_offsets", z_offsets}, read_lengths(call, x.offsets),
               read_lengths(call, y.offsets));
}

BinaryGradients gradients(Call& call, const Tensor& grad, const Dims& shape, const Tensor& x,
                          const Tensor& y) {
  call.input({"grad", grad}, x.dtype(), shape);
  return {call.gradient({"x", x}), call.gradient({"y", y})};
}

} // namespace

Tensor jagged_dense_bmm(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  Tensor out = call.output(y.dtype(), jagged_dense_shape(call, x, y));
  products.jagged_by_dense(out, x, y);
  return out;
}

BinaryGradients jagged_dense_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                          const Tensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  BinaryGradients d = gradients(call, grad, jagged_dense_shape(call, x, y), x.values, y);
  products.jagged_by_dense(d.x, {grad, x.offsets}, y.transpose(1, 2));
  products.over_rows(d.y, x, grad);
  return d;
}

Tensor jagged_jagged_bmm(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  Tensor out = call.output(y.dtype(), jagged_jagged_shape(call, x, y));
  products.over_rows(out, x, y);
  return out;
}

BinaryGradients jagged_jagged_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                           const Tensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  BinaryGradients d = gradients(call, grad, jagged_jagged_shape(call, x, y), x.values, y);
  products.jagged_by_dense(d.x, {y, x.offsets}, grad.transpose(1, 2));
  products.jagged_by_dense(d.y, x, grad);
  return d;
}

Tensor array_jagged_bmm(Call& call, const JaggedTensor& x, const JaggedTensor& y, i64 bound,
                        bool tf32) {
  Products products(call, bound, tf32);
  Tensor out = call.output(y.values.dtype(), array_jagged_shape(call, x, y));
  products.blocks_by_jagged({out, y.offsets}, x, false, y);
  return out;
}

BinaryGradients array_jagged_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                          const JaggedTensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  BinaryGradients d = gradients(call, grad, array_jagged_shape(call, x, y), x.values, y.values);
  products.row_by_row({d.x, x.offsets}, {grad, y.offsets}, y);
  products.blocks_by_jagged({d.y, y.offsets}, x, true, {grad, y.offsets});
  return d;
}

Tensor block_bmm(Call& call, const JaggedTensor& x, const JaggedTensor& y, const Tensor& z_offsets,
                 i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  declare_block_bmm(call, x, y, z_offsets);
  Tensor out = call.jagged_output(x.values.dtype(), {"z_offsets", z_offsets});
  products.row_by_row({out, z_offsets}, x, y);
  return out;
}

BinaryGradients block_bmm_backward(Call& call, const JaggedTensor& grad, const JaggedTensor& x,
                                   const JaggedTensor& y, i64 bound, bool tf32) {
  Products products(call, bound, tf32);
  call.input({"grad", grad.values}, 1);
  declare_block_bmm(call, x, y, grad.offsets, grad.values.size(0));
  BinaryGradients d = gradients(call, grad.values, grad.values.shape(), x.values, y.values);
  products.blocks_by_jagged({d.x, x.offsets}, grad, false, y);
  products.blocks_by_jagged({d.y, y.offsets}, grad, true, x);
  return d;
}

} // namespace serra::ops
