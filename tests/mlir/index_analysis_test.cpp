// Whatever the index analysis claims of random integer tiles must hold for every element.

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "tests/support/catch.h"

#include <random>

using namespace mlir;
using namespace mlir::tile;

namespace {

constexpr int kElements = 64;

/// A tile with its true elements. They are 8 bits wide, so that wrapping around is common.
struct Known {
  Value value;
  std::array<int8_t, kElements> elements;
};

class Expressions {
public:
  Expressions(MLIRContext& context, unsigned seed)
      : b(UnknownLoc::get(&context), &context), random(seed) {
    type = RankedTensorType::get({kElements}, b.getI8Type());
    kernel = func::FuncOp::create(b, "kernel", b.getFunctionType({b.getI8Type()}, {}));
    b.setInsertionPointToStart(kernel->addEntryBlock());
    int divisor = 1 << random() % 5;
    int argument = divisor * static_cast<int>(random() % 16 - 8);
    kernel->setArgAttr(0, kDivisibilityAttr, b.getI32IntegerAttr(divisor));
    add(SplatOp::create(b, type, kernel->getArgument(0)), [&](int) { return argument; });
    Value iota = IotaOp::create(b, type.clone(b.getI32Type()));
    add(arith::TruncIOp::create(b, type, iota), [](int i) { return i; });
    for (int step = 0; step < 12; ++step)
      grow();
  }

  OwningOpRef<func::FuncOp> kernel;
  std::vector<Known> tiles;

private:
  void add(Value value, function_ref<int(int)> element) {
    Known known{value};
    for (int i = 0; i < kElements; ++i)
      known.elements[i] = static_cast<int8_t>(element(i));
    tiles.push_back(known);
  }

  template <class Op>
  void combine(const Known& x, const Known& y, int (*exact)(int, int)) {
    add(Op::create(b, x.value, y.value),
        [&](int i) { return exact(x.elements[i], y.elements[i]); });
  }

  Known constant(int value) {
    add(b.integer(type, value), [&](int) { return value; });
    return tiles.back();
  }

  /// An iota, repeated along the other axis of a matrix.
  void repeat() {
    int columns = 1 << random() % 7;
    int rows = kElements / columns;
    bool down = random() % 2;
    auto shaped = [&](ArrayRef<int64_t> shape) {
      return RankedTensorType::get(shape, b.getI32Type());
    };
    Value line = IotaOp::create(b, shaped(down ? columns : rows));
    line = ReshapeOp::create(b, shaped({down ? 1 : rows, down ? columns : 1}), line);
    Value flat = ReshapeOp::create(b, shaped(kElements),
                                   BroadcastOp::create(b, shaped({rows, columns}), line));
    add(arith::TruncIOp::create(b, type, flat),
        [&](int i) { return down ? i % columns : i / columns; });
  }

  void grow() {
    Known x = tiles[random() % tiles.size()];
    Known y = random() % 2 ? tiles[random() % tiles.size()]
                           : constant(static_cast<int>(random() % 5 - 2) * (1 << random() % 7));
    switch (random() % 13) {
    case 0:
    case 1:
      return combine<arith::AddIOp>(y, x, [](int p, int q) { return p + q; });
    case 2:
      return combine<arith::SubIOp>(x, y, [](int p, int q) { return p - q; });
    case 3:
      return combine<arith::MulIOp>(x, y, [](int p, int q) { return p * q; });
    case 4:
      return combine<arith::AndIOp>(x, y, [](int p, int q) { return p & q; });
    case 5:
      return combine<arith::XOrIOp>(x, y, [](int p, int q) { return p ^ q; });
    case 6:
      return combine<arith::MinSIOp>(x, y, [](int p, int q) { return std::min(p, q); });
    case 7:
      return combine<arith::DivSIOp>(x, constant(2 << random() % 5),
                                     [](int p, int q) { return p / q; });
    case 8:
      return combine<arith::RemSIOp>(x, constant(1 + random() % 32),
                                     [](int p, int q) { return p % q; });
    case 9:
      return combine<arith::ShLIOp>(x, constant(random() % 8), [](int p, int q) { return p << q; });
    case 10:
      return repeat();
    default:
      Value less = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, x.value, y.value);
      add(arith::ExtUIOp::create(b, type, less),
          [&](int i) { return x.elements[i] < y.elements[i]; });
    }
  }

  Emitter b;
  std::mt19937 random;
  RankedTensorType type;
};

} // namespace

TEST_CASE("the index analysis claims only what is true") {
  MLIRContext context;
  context.loadDialect<func::FuncDialect, TileDialect>();
  std::array<int, 3> claims = {};
  for (unsigned seed = 0; seed < 1000; ++seed) {
    Expressions expressions(context, seed);
    IndexAnalysis analysis(*expressions.kernel);
    bool sound = true;
    for (const Known& tile : expressions.tiles) {
      for (int n = 2; n <= kElements; n *= 2) {
        auto verify = [&](int kind, bool claimed, function_ref<bool(int, int)> holds) {
          claims[kind] += claimed;
          for (int i = 0; claimed && i < kElements; ++i)
            sound &= holds(i, tile.elements[i - i % n]);
        };
        verify(0, analysis.isMultiple(tile.value, n),
               [&](int i, int) { return tile.elements[i] % n == 0; });
        verify(1, analysis.isConstant(tile.value, n),
               [&](int i, int first) { return tile.elements[i] == first; });
        verify(2, analysis.isRun(tile.value, n), [&](int i, int first) {
          return first % n == 0 && tile.elements[i] == first + i % n;
        });
      }
    }
    CAPTURE(seed);
    REQUIRE(sound);
  }
  // An analysis that claimed nothing would be sound too.
  CHECK(std::ranges::min(claims) > 5000);
}
