#include "mlir/lib/Gpu/PendingGroups.h"

namespace mlir::tile {
namespace {

/// The commits that lie between the definition of `token` and `user`, on every path. Those in a
/// loop or a branch that control merely passes may not run, and so do not count.
unsigned commitsBefore(Operation* user, Value token) {
  unsigned commits = 0;
  for (Operation* at = user;; at = at->getParentOp()) {
    for (Operation* op = at->getPrevNode(); op && op != token.getDefiningOp();
         op = op->getPrevNode())
      commits += isa<AsyncCommitOp>(op);
    if (at->getBlock() == token.getParentBlock())
      return commits;
  }
}

/// The two uses from which a loop's argument or result gets its value; none for any other value.
SmallVector<OpOperand*, 2> sourcesOf(Value token) {
  auto result = dyn_cast<OpResult>(token);
  auto loop =
      dyn_cast<scf::ForOp>(result ? result.getOwner() : token.getParentBlock()->getParentOp());
  if (!loop)
    return {};
  BlockArgument carried =
      result ? loop.getTiedLoopRegionIterArg(result) : cast<BlockArgument>(token);
  return {loop.getTiedLoopInit(carried), loop.getTiedLoopYieldedValue(carried)};
}

} // namespace

unsigned pendingGroups(AsyncWaitOp wait) {
  // A search for the shortest path, from the wait back to a commit.
  DenseMap<Value, unsigned> fewest;
  SmallVector<Value> unfollowed;
  auto reach = [&](Operation* user, Value token, unsigned later) {
    later += commitsBefore(user, token);
    auto [known, isNew] = fewest.try_emplace(token, later);
    if (!isNew && known->second <= later)
      return;
    known->second = later;
    unfollowed.push_back(token);
  };
  for (Value token : wait.getTokens())
    reach(wait, token, 0);
  std::optional<unsigned> pending;
  while (!unfollowed.empty()) {
    Value token = unfollowed.pop_back_val();
    unsigned later = fewest[token];
    SmallVector<OpOperand*, 2> sources = sourcesOf(token);
    if (sources.empty())
      pending = std::min(pending.value_or(later), later);
    for (OpOperand* source : sources)
      reach(source->getOwner(), source->get(), later);
  }
  return pending.value_or(0);
}

bool hasOnlyLocalTokens(Operation* root) {
  auto check = [](Operation* op) {
    auto isLocal = [&](Value operand) {
      return !isa<TokenType>(operand.getType()) ||
             (isa<AsyncWaitOp>(op) && operand.getDefiningOp<AsyncCommitOp>() &&
              operand.getParentBlock() == op->getBlock());
    };
    return llvm::all_of(op->getOperands(), isLocal) ? WalkResult::advance()
                                                    : WalkResult::interrupt();
  };
  return !root->walk(check).wasInterrupted();
}

} // namespace mlir::tile
