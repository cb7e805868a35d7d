// Checks the layout algebra, and the swizzles built on it, by enumerating every position.

#include "mlir/lib/Gpu/DotLayouts.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "tests/support/catch.h"

#include <map>
#include <random>
#include <set>

using namespace mlir;
using namespace mlir::tile;

namespace {

/// Gives each index bit to a random slot, lane or warp bit, and leaves the rest as copies.
LinearLayout randomLayout(unsigned elements, std::mt19937& random) {
  LinearLayout layout{{}, Bases(kLaneBits), Bases(random() % 3)};
  Bases bits = bitsOf(elements - 1);
  std::ranges::shuffle(bits, random);
  for (unsigned bit : bits) {
    size_t place = random() % (kLaneBits + layout.warps.size());
    unsigned& basis = place < kLaneBits ? layout.lanes[place] : layout.warps[place - kLaneBits];
    if (basis == 0)
      basis = bit;
    else
      layout.slots.push_back(bit);
  }
  return layout;
}

unsigned threadCount(const LinearLayout& layout) {
  return kWarpSize << layout.warps.size();
}

std::set<unsigned> held(const LinearLayout& layout, unsigned thread) {
  std::set<unsigned> indices;
  for (unsigned slot = 0; slot < layout.numSlots(); ++slot)
    indices.insert(layout.indexAt(slot, thread));
  return indices;
}

bool ownersHoldEachOnce(const LinearLayout& layout, unsigned elements) {
  std::vector<int> counts(elements);
  for (unsigned thread = 0; thread < threadCount(layout); ++thread)
    if (!(thread & layout.copyMask()))
      for (unsigned slot = 0; slot < layout.numSlots(); ++slot)
        ++counts.at(layout.indexAt(slot, thread));
  return counts == std::vector<int>(elements, 1);
}

/// Whether the addresses of one phase of an access all fall in different banks or the same word.
bool isConflictFree(const LinearLayout& shared, const SharedAccess& access, unsigned bytes) {
  Bases inverse = *shared.invertSlots();
  unsigned span = access.kind == SharedAccess::Vector ? access.length : 8;
  std::map<unsigned, unsigned> wordInBank;
  for (unsigned lane = 0; lane < 1U << access.phase.size(); ++lane) {
    for (unsigned element = 0; element < span; ++element) {
      unsigned word = applyBases(inverse, applyBases(access.phase, lane) | element) * bytes / 4;
      if (wordInBank.try_emplace(word % 32, word).first->second != word)
        return false;
    }
  }
  return true;
}

} // namespace

TEST_CASE("a blocked layout covers its tile, and coalesces") {
  for (unsigned elements = 1; elements <= 4096; elements *= 2) {
    for (auto [vector, warps] : {std::pair{1U, 1U}, {4, 4}, {16, 2}, {8, 32}}) {
      LinearLayout layout = LinearLayout::blocked(elements, vector, warps);
      CHECK(ownersHoldEachOnce(layout, elements));
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        CHECK(layout.indexAt(0, lane) == lane * layout.runLength() % elements);
    }
  }
}

TEST_CASE("transposing and slicing a layout follow the elements") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    unsigned rows = 1U << random() % 6;
    unsigned columns = 1U << random() % 6;
    LinearLayout layout = randomLayout(rows * columns, random);
    LinearLayout transposed = layout.transpose({rows, columns}, {1, 0});
    LinearLayout sliced = layout.slice(axisMask({rows, columns}, 0));
    REQUIRE(ownersHoldEachOnce(layout, rows * columns));
    REQUIRE(ownersHoldEachOnce(sliced, rows));
    REQUIRE(transposed.transpose({columns, rows}, {1, 0}) == layout);
    bool follows = true;
    for (unsigned thread = 0; thread < threadCount(layout); ++thread) {
      std::set<unsigned> rowsHeld;
      for (unsigned slot = 0; slot < layout.numSlots(); ++slot) {
        unsigned index = layout.indexAt(slot, thread);
        follows &= transposed.indexAt(slot, thread) == index % columns * rows + index / columns;
        follows &= layout.slotOf(index) == slot;
        rowsHeld.insert(index / columns);
      }
      follows &= held(sliced, thread) == rowsHeld;
    }
    CHECK(follows);
  }
}

TEST_CASE("slots invert exactly when they hold each element once") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    LinearLayout layout{Bases(4)};
    for (unsigned& basis : layout.slots)
      basis = random() % 16;
    std::optional<Bases> inverse = layout.invertSlots();
    REQUIRE(inverse.has_value() == (held(layout, 0).size() == 16));
    for (unsigned slot = 0; inverse && slot < 16; ++slot)
      CHECK(applyBases(*inverse, layout.indexAt(slot)) == slot);
  }
}

TEST_CASE("each thread of a scalar product holds the factors of its results") {
  for (auto [m, n, warps] : {std::array{1U, 1U, 4U}, {64, 64, 4}, {2, 128, 1}, {128, 2, 8}}) {
    DotShape shape{MmaUnit::Scalar, m, n, 4, 4};
    LinearLayout result = shape.resultLayout(warps, false);
    REQUIRE(ownersHoldEachOnce(result, m * n));
    for (unsigned thread = 0; thread < threadCount(result); ++thread) {
      std::set<unsigned> lhs, rhs;
      for (unsigned index : held(result, thread)) {
        for (unsigned k = 0; k < shape.k; ++k) {
          lhs.insert(index / n * shape.k + k);
          rhs.insert(k * n + index % n);
        }
      }
      CHECK(held(shape.lhsLayout(result), thread) == lhs);
      CHECK(held(shape.rhsLayout(result), thread) == rhs);
    }
  }
}

TEST_CASE("tensor-core operands meet no bank conflicts, going in or coming out") {
  MLIRContext context;
  unsigned bytes = GENERATE(2, 4);
  unsigned n = GENERATE(8, 16, 64, 128);
  unsigned k = GENERATE(16, 32, 128);
  DotShape shape{MmaUnit::Warp, 64, n, k, bytes};
  LinearLayout result = shape.resultLayout(4, true);
  for (bool transposed : {false, true}) {
    for (const auto& [reader, elements] : {std::pair{shape.lhsLayout(result, transposed), 64 * k},
                                           {shape.rhsLayout(result, transposed), k * n}}) {
      CAPTURE(bytes, n, k, transposed, elements);
      LinearLayout writer = LinearLayout::blocked(elements, 16 / bytes, 4);
      auto tile = RankedTensorType::get({elements}, IntegerType::get(&context, 8 * bytes));
      LinearLayout shared = swizzledLayout(tile, writer, reader);
      CHECK(isConflictFree(shared, SharedAccess::plan(writer, bytes, 16 / bytes, false), bytes));
      CHECK(isConflictFree(shared, SharedAccess::plan(reader, bytes, 16 / bytes, true), bytes));
    }
  }
}
