#include "jit/lib/compiler/in_place.h"

#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "llvm/ADT/MapVector.h"

namespace serra::jit {
namespace {

using mlir::BlockArgument;
using mlir::Operation;
using mlir::Value;
namespace tile = mlir::tile;

/// Tells which values are equal when two arguments are the same view.
class SameView {
public:
  SameView(BlockArgument read, BlockArgument written) {
    equal_.insert({read, written});
    for (auto [a, b] : llvm::zip(tile::layoutOfArgument(read), tile::layoutOfArgument(written))) {
      equal_.insert({a, b});
      equal_.insert({b, a});
    }
  }

  bool equal(mlir::ValueRange a, mlir::ValueRange b) {
    return llvm::all_of_zip(a, b, [&](Value x, Value y) { return equal(x, y); });
  }

  bool equal(Value a, Value b) {
    if (a == b || equal_.contains({a, b}))
      return true;
    Operation *first = a.getDefiningOp(), *second = b.getDefiningOp();
    const bool same = first && second && first->getName() == second->getName() &&
                      a.getType() == b.getType() && mlir::isPure(first) &&
                      first->getNumRegions() == 0 &&
                      first->getAttrDictionary() == second->getAttrDictionary() &&
                      equal(first->getOperands(), second->getOperands());
    if (same)
      equal_.insert({a, b});
    return same;
  }

private:
  llvm::DenseSet<std::pair<Value, Value>> equal_;
};

/// The operands that say where an access goes.
llvm::SmallVector<Value> place_of(Operation* access) {
  auto window = mlir::dyn_cast<tile::WindowOpInterface>(access);
  if (!window)
    return llvm::to_vector_of<Value>(access->getOperands().take_front(2));
  llvm::SmallVector<Value> place = {window.getBase()};
  llvm::append_range(place, window.getIndex());
  llvm::append_range(place, window.getStrides());
  return place;
}

/// The one store that a load's elements go to, each to its own position; null if there is none.
Operation* only_destination(Operation* load) {
  Operation* store = nullptr;
  llvm::SetVector<Operation*> users(llvm::from_range, load->getUsers());
  for (std::size_t next = 0; next < users.size(); ++next) {
    Operation* user = users[next];
    if (tile::isElementwise(user))
      users.insert_range(user->getUsers());
    else if (std::exchange(store, user))
      return nullptr;
  }
  return store && store->getBlock() == load->getBlock() ? store : nullptr;
}

/// Whether no two of its positions, in one trip or in two, are one element.
bool writes_each_once(Operation* store, Operation* kernel) {
  Operation* around = store->getParentOp();
  auto loop = mlir::dyn_cast<mlir::scf::ForOp>(around);
  for (around = loop ? around->getParentOp() : around; around != kernel;
       around = around->getParentOp())
    if (!mlir::isa<mlir::scf::IfOp>(around))
      return false;
  if (auto window = mlir::dyn_cast<tile::StoreOp>(store))
    return !loop || tile::movesPastItself(window);
  auto scatter = mlir::dyn_cast<tile::ScatterOp>(store);
  if (!scatter || loop)
    return false;
  const Value offsets = scatter.getOffsets();
  return !tile::isTile(offsets) ||
         tile::IndexAnalysis(kernel).isRun(offsets, tile::tileType(offsets).getNumElements());
}

} // namespace

std::vector<std::pair<int, int>> find_updates_in_place(Operation* kernel) {
  llvm::MapVector<Value, llvm::SmallVector<Operation*>> accesses;
  for (const Value argument : kernel->getRegion(0).getArguments())
    if (mlir::isa<tile::PointerType>(argument.getType()))
      accesses[argument];
  kernel->walk([&](Operation* op) {
    for (const Value pointer : tile::accessedPointers(op))
      for (const Value argument : tile::argumentsBehind(pointer))
        accesses[argument].push_back(op);
  });

  std::vector<std::pair<int, int>> updates;
  for (int position = -1; const auto& [read, loads] : accesses) {
    ++position;
    if (loads.empty() || llvm::any_of(loads, tile::writesGlobal))
      continue;
    Operation* store = only_destination(loads.front());
    if (!store || !tile::writesGlobal(store))
      continue;
    const auto* written = accesses.find(tile::argumentsBehind(tile::accessedPointer(store))[0]);
    SameView same(mlir::cast<BlockArgument>(read), mlir::cast<BlockArgument>(written->first));
    const auto is_replaced = [&](Operation* load) {
      return only_destination(load) == store && same.equal(place_of(load), place_of(store));
    };
    if (llvm::count_if(written->second, tile::writesGlobal) == 1 &&
        llvm::all_of(loads, is_replaced) && writes_each_once(store, kernel))
      updates.emplace_back(position, written - accesses.begin());
  }
  return updates;
}

} // namespace serra::jit
