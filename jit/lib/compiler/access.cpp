#include "jit/lib/compiler/access.h"

#include "jit/lib/compiler/in_place.h"
#include "serra/mlir/Analysis/NarrowOffsets.h"

#include "llvm/ADT/SetVector.h"

namespace serra::jit {
namespace {

bool is_pointer(mlir::Value value) {
  return mlir::isa<mlir::tile::PointerType>(value.getType());
}

Access follow(mlir::Value argument) {
  Access access;
  llvm::SetVector<mlir::Value> derived;
  derived.insert(argument);
  const auto add = [&](mlir::ValueRange values) {
    derived.insert_range(llvm::make_filter_range(values, is_pointer));
  };
  for (std::size_t next = 0; next < derived.size(); ++next) {
    for (mlir::Operation* user : derived[next].getUsers()) {
      if (user->hasTrait<mlir::OpTrait::IsTerminator>())
        user = user->getParentOp();
      add(user->getResults());
      access.narrow_offsets = access.narrow_offsets || mlir::tile::hasNarrowOffsets(user);
      for (mlir::Region& region : user->getRegions())
        add(region.getArguments());
      if (auto effects = mlir::dyn_cast<mlir::MemoryEffectOpInterface>(user)) {
        access.reads |= effects.hasEffect<mlir::MemoryEffects::Read>();
        access.writes |= effects.hasEffect<mlir::MemoryEffects::Write>();
      }
    }
  }
  return access;
}

} // namespace

std::vector<Access> find_accesses(mlir::Operation* kernel) {
  std::vector<Access> accesses;
  for (const mlir::Value argument : kernel->getRegion(0).getArguments())
    if (is_pointer(argument))
      accesses.push_back(follow(argument));
  bool loads_addresses = false;
  kernel->walk([&](mlir::tile::IntToPtrOp pointer) {
    loads_addresses = true;
    if (follow(pointer).writes)
      for (Access& access : accesses)
        access.may_hold_addresses = true;
  });
  if (loads_addresses)
    return accesses;
  for (const auto& [read, written] : find_updates_in_place(kernel))
    accesses[read].updated_by = written;
  return accesses;
}

} // namespace serra::jit
