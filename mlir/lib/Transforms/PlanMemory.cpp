#include "mlir/lib/Transforms/PlanMemory.h"

#include "serra/mlir/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tile {
#define GEN_PASS_DEF_PLANMEMORY
#include "serra/mlir/Passes.h.inc"

namespace {

struct Lifetime {
  AllocOp alloc;
  unsigned begin;
  unsigned end;
  int64_t offset = 0;

  int64_t limit() { return offset + alloc.getBytes(); }
};

/// The last op in the block of `alloc` that uses its memory, itself or within its regions.
Operation* lastUse(AllocOp alloc) {
  Operation* last = alloc;
  SmallVector<Value> addresses = {alloc};
  while (!addresses.empty()) {
    for (Operation* user : addresses.pop_back_val().getUsers()) {
      if (isa<LLVM::GEPOp>(user))
        addresses.push_back(user->getResult(0));
      Operation* sibling = alloc->getBlock()->findAncestorOpInBlock(*user);
      if (last->isBeforeInBlock(sibling))
        last = sibling;
    }
  }
  return last;
}

SmallVector<Lifetime> findLifetimes(Operation* kernel) {
  // In post-order an op comes after all that it holds, so a use in a loop lasts the whole loop.
  DenseMap<Operation*, unsigned> times;
  kernel->walk([&](Operation* op) { times.try_emplace(op, times.size()); });
  SmallVector<Lifetime> lifetimes;
  kernel->walk([&](AllocOp op) { lifetimes.push_back({op, times[op], times[lastUse(op)]}); });
  return lifetimes;
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    Builder b(&getContext());
    for (auto kernel : getOperation().getOps<FunctionOpInterface>()) {
      if (kernel.isExternal())
        continue;
      MemoryPlan plan = planMemory(kernel);
      AllocOp largest;
      kernel.walk([&](AllocOp op) {
        op.setOffset(plan.offsets[op]);
        if (!largest || op.getBytes() > largest.getBytes())
          largest = op;
      });
      kernel->setAttr(kMemoryAttr, b.getI64IntegerAttr(plan.bytes));
      if (limit > 0 && plan.bytes > limit) {
        auto error = emitError(largest.getLoc());
        error << "the kernel needs " << plan.bytes << " bytes of shared memory, but the device has "
              << limit.getValue() << "; the largest buffer takes " << largest.getBytes();
        if (auto shared = dyn_cast<SharedType>(largest.getType()))
          error << ", for the tile " << describeTile(shared.getTile()) << " made here";
        return signalPassFailure();
      }
    }
  }
};

} // namespace

MemoryPlan planMemory(Operation* kernel) {
  SmallVector<Lifetime> lifetimes = findLifetimes(kernel);
  llvm::sort(lifetimes, [](Lifetime a, Lifetime b) {
    return std::pair(b.alloc.getBytes(), a.begin) < std::pair(a.alloc.getBytes(), b.begin);
  });
  MemoryPlan plan;
  SmallVector<Lifetime> placed; // By offset.
  for (Lifetime next : lifetimes) {
    for (Lifetime other : placed) {
      bool together = next.begin <= other.end && other.begin <= next.end;
      if (together && next.offset < other.limit() && other.offset < next.limit())
        next.offset = llvm::alignTo(other.limit(), next.alloc.getAlignment());
    }
    auto byOffset = [](const Lifetime& a, const Lifetime& b) { return a.offset < b.offset; };
    placed.insert(llvm::upper_bound(placed, next, byOffset), next);
    plan.offsets[next.alloc] = next.offset;
    plan.bytes = std::max(plan.bytes, next.limit());
  }
  return plan;
}

} // namespace mlir::tile
