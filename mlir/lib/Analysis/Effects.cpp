#include "serra/mlir/Analysis/Effects.h"

namespace mlir::tile {
namespace {

using Effect = MemoryEffects::EffectInstance;

SmallVector<Effect> effectsOf(Operation* op) {
  SmallVector<Effect> effects;
  if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffects(effects);
  return effects;
}

} // namespace

SmallVector<MemoryAccess, 2> accessesOf(Operation* op) {
  SmallVector<MemoryAccess, 2> accesses;
  for (const Effect& effect : effectsOf(op)) {
    SideEffects::Resource* resource = effect.getResource();
    if (!effect.getEffectValue<OpOperand*>() || isa<Ordering>(resource))
      continue;
    MemoryAccess::Path path = isa<StartedCopy>(resource)  ? MemoryAccess::Started
                              : isa<LandedCopy>(resource) ? MemoryAccess::Landed
                              : isa<AsyncProxy>(resource) ? MemoryAccess::Proxy
                                                          : MemoryAccess::Threads;
    accesses.push_back({effect.getValue(), isa<MemoryEffects::Write>(effect.getEffect()), path,
                        effect.getStage() > 0});
  }
  return accesses;
}

bool synchronizes(Operation* op) {
  return llvm::any_of(effectsOf(op), [](const Effect& effect) { return effect.getStage() > 0; });
}

bool startsCopies(Operation* op) {
  return llvm::any_of(effectsOf(op),
                      [](const Effect& effect) { return isa<StartedCopy>(effect.getResource()); });
}

bool isOpaque(Operation* op) {
  return llvm::any_of(effectsOf(op), [](const Effect& effect) {
    return !effect.getValue() && isa<SideEffects::DefaultResource>(effect.getResource());
  });
}

SmallVector<Value, 2> accessedPointers(Operation* op) {
  SmallVector<Value, 2> pointers;
  for (const MemoryAccess& access : accessesOf(op))
    if (isa<PointerType>(access.memory.getType()) && !llvm::is_contained(pointers, access.memory))
      pointers.push_back(access.memory);
  return pointers;
}

Value accessedPointer(Operation* op) {
  SmallVector<Value, 2> pointers = accessedPointers(op);
  return pointers.empty() ? Value() : pointers.front();
}

bool writesGlobal(Operation* op) {
  return llvm::any_of(accessesOf(op), [](const MemoryAccess& access) {
    return access.writes && isa<PointerType>(access.memory.getType());
  });
}

} // namespace mlir::tile
