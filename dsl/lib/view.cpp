// Dense views, and loads and stores through them.

#include "serra/dsl/view.h"

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra {
namespace {

using namespace detail;
using mlir::tile::Values;

Tile index_of(const At& at, const Operand& operand, std::string_view role) {
  return at->tile(to_index(*at, operand, role));
}

Tile is_within(const Tile& position, const Tile& size) {
  Tile from_start = position >= 0;
  return from_start & (position < size);
}

void check_rank(Trace& trace, const View& view, const Index& index, const Shape& shape) {
  if (std::cmp_not_equal(index.size(), view.rank()))
    trace.fail("a view of rank {} cannot take an index of rank {}", view.rank(), index.size());
  if (!shape.empty() && shape.size() != index.size())
    trace.fail("a view of rank {} has no tile of shape {}", view.rank(), describe(shape));
}

struct Window {
  Window(Trace& trace, const View& view, const Index& at) : base(trace.base(view.data())) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      index.push_back(to_index(trace, at[axis], "an index"));
      shape.push_back(trace.value(view.size(axis)));
      strides.push_back(trace.value(view.stride(axis)));
    }
  }

  mlir::Value base;
  Values index, shape, strides;
};

/// One element of a view.
struct Element {
  Element(const At& at, const View& view, const Index& index)
      : address(view.data()), exists(scalar<bool>(true)) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      Tile position = index_of(at, index[axis], "an index");
      address += position * view.stride(axis);
      exists &= is_within(position, view.size(axis));
    }
  }

  Pointer address;
  Tile exists;
};

} // namespace

View::View(const Pointer& data, const Index& sizes, const Index& strides, SourceLocation where)
    : data_(data) {
  At at(where);
  if (Trace::offsets(data).defined())
    at->fail("a view starts at one address, not at {} of them",
             describe(Trace::offsets(data).shape()));
  if (sizes.size() != strides.size())
    at->fail("a view has {} sizes but {} strides", sizes.size(), strides.size());
  for (auto [size, stride] : llvm::zip(sizes, strides)) {
    sizes_.push_back(index_of(at, size, "a size"));
    strides_.push_back(index_of(at, stride, "a stride"));
  }
}

Tile View::size(int axis, SourceLocation where) const {
  return sizes_[checked_axis(*At(where), axis, rank())];
}

Tile View::stride(int axis, SourceLocation where) const {
  return strides_[checked_axis(*At(where), axis, rank())];
}

View View::select(int axis, const Operand& position) const {
  At at(position);
  axis = checked_axis(*at, axis, rank());
  if (rank() == 1)
    at->fail("a view of rank 1 has no axis to spare; use load(view, {{i}}) for an element");
  Tile index = index_of(at, position, "a position");
  View part = *this;
  part.data_ += index * strides_[axis];
  part.sizes_.erase(part.sizes_.begin() + axis);
  part.strides_.erase(part.strides_.begin() + axis);
  part.sizes_[0] = serra::select(is_within(index, sizes_[axis]), part.sizes_[0], 0);
  return part;
}

View View::slice(int axis, const Operand& begin, const Operand& end) const {
  At at(begin);
  axis = checked_axis(*at, axis, rank());
  Tile first = clamp(index_of(at, begin, "a slice's start"), 0, sizes_[axis]);
  View part = *this;
  part.data_ += first * strides_[axis];
  part.sizes_[axis] = clamp(index_of(at, end, "a slice's end"), first, sizes_[axis]) - first;
  return part;
}

View View::operator[](const Segment& segment) const {
  At at;
  return slice(0, segment.begin(), segment.begin() + segment.rows());
}

View View::transpose(int first, int second, SourceLocation where) const {
  At at(where);
  first = checked_axis(*at, first, rank());
  second = checked_axis(*at, second, rank());
  View swapped = *this;
  std::swap(swapped.sizes_[first], swapped.sizes_[second]);
  std::swap(swapped.strides_[first], swapped.strides_[second]);
  return swapped;
}

Tile load(const View& view, const Index& index, const Shape& shape, const Operand& fill,
          SourceLocation where) {
  At at(where);
  DType dtype = view.dtype();
  check_rank(*at, view, index, shape);
  if (!shape_of_operand(*at, fill).empty())
    at->fail("a load's fill must be a scalar, but is {}", to_string(fill.tile()));
  if (shape.empty()) {
    Element element(at, view, index);
    return load(element.address, element.exists, fill);
  }
  mlir::Type type = tile_type(*at, dtype, shape);
  Window window(*at, view, index);
  return at->tile(mlir::tile::LoadOp::create(at->b, type, window.base, window.index, window.shape,
                                             window.strides, to_value(*at, fill, dtype)));
}

void store(const View& view, const Index& index, const Operand& value) {
  At at(value);
  DType dtype = view.dtype();
  Shape shape = shape_of_operand(*at, value);
  check_rank(*at, view, index, shape);
  if (shape.empty()) {
    Element element(at, view, index);
    return store(element.address, value, element.exists);
  }
  Window window(*at, view, index);
  mlir::tile::StoreOp::create(at->b, window.base, window.index, window.shape, window.strides,
                              to_value(*at, value, dtype));
}

void ordered_add(const View& view, const Index& index, const Tile& value, const Pointer& counter,
                 const Operand& place) {
  At at(place);
  DType dtype = view.dtype();
  if (value.rank() == 0 || size_of(dtype) < 4)
    at->fail("ordered_add adds a tile to a view of 32 or 64 bits, not {} to one of {}",
             to_string(value), to_string(dtype));
  check_rank(*at, view, index, value.shape());
  Window window(*at, view, index);
  mlir::tile::OrderedAddOp::create(at->b, window.base, window.index, window.shape, window.strides,
                                   to_value(*at, value, dtype), to_counter(*at, counter),
                                   at->value(cast<i32>(index_of(at, place, "a place"))));
}

Tile load(const View& view, const Index& index, const Shape& shape, const Operand& fill, Cache hint,
          SourceLocation where) {
  At at(where);
  Tile loaded = load(view, index, shape, fill);
  add_hint(*at, hint);
  return loaded;
}

void store(const View& view, const Index& index, const Operand& value, Cache hint) {
  At at(value);
  store(view, index, value);
  add_hint(*at, hint);
}

} // namespace serra
