#include "mlir/lib/Gpu/Transfers.h"

#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

namespace mlir::tile {
namespace {

/// A warp copies a passenger an element at a time.
constexpr int64_t kMaxPassengerElements = 256;

bool hasAlignedRows(WindowOpInterface window, IndexAnalysis& indices) {
  return indices.accessLength(window) * elementBytes(window.getTileType()) == kMaxAccessBytes;
}

bool suitsTma(Transfer& transfer, IndexAnalysis& indices) {
  AsyncCopyOp copy = transfer.copy;
  auto isWarpgroup = [](Operation* reader) {
    return isa<MmaOp>(reader) && cast<MmaOp>(reader).getUnit() == MmaUnit::Warpgroup;
  };
  // Writing a tensor map takes longer than a trip does.
  auto isInvariant = [&](Value value) {
    return !transfer.loop || transfer.loop.isDefinedOutsideOfLoop(value);
  };
  if (transfer.readers.empty() || !llvm::all_of(transfer.readers, isWarpgroup) ||
      elementBytes(copy.getTileType()) != 2 || !panelWidth(copy.getBuffer().getType()) ||
      !llvm::all_of(matrixOf(copy), isInvariant) || !hasAlignedRows(copy, indices))
    return false;
  // A program that ended with a tile in hand would never release it.
  auto span = llvm::make_range(copy->getIterator(), std::next(transfer.last->getIterator()));
  return llvm::all_of(span, [](Operation& op) { return collect<ExitIfOp>(&op).empty(); });
}

/// Whether `root` may run after `exit` has let the program go on.
bool precedes(ExitIfOp exit, Operation* root) {
  for (Operation* outer = exit; !isa<func::FuncOp>(outer); outer = outer->getParentOp()) {
    Operation* sibling = outer->getBlock()->findAncestorOpInBlock(*root);
    if (sibling &&
        (outer->isBeforeInBlock(sibling) || (outer == sibling && isa<LoopLikeOpInterface>(outer))))
      return true;
  }
  return false;
}

class Finder {
public:
  explicit Finder(func::FuncOp kernel)
      : found{.slice = ScalarSlice(kernel)}, kernel(kernel), indices(kernel),
        exits(collect<ExitIfOp>(kernel)) {}

  LogicalResult findCopies() {
    for (AsyncCopyOp copy : collect<AsyncCopyOp>(kernel))
      found.inbound.emplace_back(copy);
    return success(llvm::any_of(found.inbound, [](const Transfer& each) { return each.loop; }) &&
                   llvm::all_of(found.inbound, [&](Transfer& each) {
                     return suitsTma(each, indices) && !isWrittenIn(kernel, each.copy.getBase()) &&
                            take(each.copy, {});
                   }));
  }

  void findPassengers(Transfer& transfer) {
    if (!transfer.loop || !collect<ExitIfOp>(transfer.loop).empty())
      return;
    for (Operation* op = transfer.copy->getNextNode(); op && !isa<AsyncCopyOp>(op);
         op = op->getNextNode()) {
      auto load = dyn_cast<LoadOp>(op);
      if (load && transfer.passengers.size() < kMaxPassengers && load.getType().getRank() == 1 &&
          elementBytes(load.getType()) == 4 &&
          load.getType().getNumElements() <= kMaxPassengerElements && hasZeroBits(load.getFill()) &&
          !isWrittenIn(kernel, load.getBase()) && take(load, {}))
        transfer.passengers.push_back(load);
    }
  }

  /// The program goes on before such an addition is done, so nothing else may look at its memory.
  void findAdditions() {
    for (OrderedAddOp add : collect<OrderedAddOp>(kernel)) {
      auto looks = [&](Operation* op) {
        return op != add && (mayReach(op, add.getBase()) || mayReach(op, add.getCounter()))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      };
      RankedTensorType type = add.getTileType();
      if (type.getRank() == 2 && type.getElementType().isF32() &&
          *llvm::min_element(type.getShape()) >= kPanelRows && hasAlignedRows(add, indices) &&
          !kernel.walk(looks).wasInterrupted() && take(add, {add.getCounter(), add.getPlace()}))
        found.outbound.push_back(add);
    }
  }

  Transfers found;

private:
  /// Makes an access a root of the slice, if the producer can repeat all that leads to it.
  bool take(WindowOpInterface access, Values operands) {
    operands.push_back(access.getBase());
    llvm::append_range(
        operands, llvm::concat<Value>(access.getIndex(), access.getShape(), access.getStrides()));
    ScalarSlice trial = found.slice;
    auto follows = [&](ExitIfOp exit) {
      return !precedes(exit, access) || succeeded(trial.add(exit, exit.getCondition()));
    };
    if (failed(trial.add(access, operands)) || !llvm::all_of(exits, follows))
      return false;
    found.slice = std::move(trial);
    return true;
  }

  func::FuncOp kernel;
  IndexAnalysis indices;
  SmallVector<ExitIfOp> exits;
};

/// The producer draws a ticket as it claims the program.
bool drawsTicketFirst(func::FuncOp kernel) {
  return llvm::all_of(collect<TicketOp>(kernel), [&](TicketOp ticket) {
    return ticket->getParentOp() == kernel && isa<BlockArgument>(ticket.getCounter()) &&
           std::all_of(kernel.front().begin(), ticket->getIterator(),
                       [](Operation& op) { return isMemoryEffectFree(&op); });
  });
}

} // namespace

Transfer::Transfer(AsyncCopyOp op) : copy(op) {
  auto isRead = [](const MemoryAccess& access) { return !access.writes && access.isShared(); };
  for (Operation* user : copy.getBuffer().getUsers())
    if (llvm::any_of(accessesOf(user), isRead))
      addReader(user);
  loop = copy->getParentOfType<LoopLikeOpInterface>();
  auto isDirect = [&](AsyncCopyOp other) {
    return other->getParentOfType<LoopLikeOpInterface>() == loop;
  };
  if (loop && !llvm::all_of(collect<AsyncCopyOp>(loop), isDirect))
    loop = {};
}

void Transfer::addReader(Operation* reader) {
  readers.push_back(reader);
  Operation* sibling = copy->getBlock()->findAncestorOpInBlock(*reader);
  first = first && first->isBeforeInBlock(sibling) ? first : sibling;
  last = last && sibling->isBeforeInBlock(last) ? last : sibling;
}

FailureOr<Transfers> Transfers::find(func::FuncOp kernel, bool takesAdditions) {
  // ptxas will not change the registers of a kernel that makes calls.
  if (!collect<PrintOp>(kernel).empty() || !drawsTicketFirst(kernel) ||
      !llvm::all_of(collect<AssertOp>(kernel), [](AssertOp op) { return op.getPromise(); }))
    return failure();
  Finder finder(kernel);
  if (failed(finder.findCopies()))
    return failure();
  for (Transfer& transfer : finder.found.inbound)
    finder.findPassengers(transfer);
  if (takesAdditions)
    finder.findAdditions();
  return std::move(finder.found);
}

} // namespace mlir::tile
