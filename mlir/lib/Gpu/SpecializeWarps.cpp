// Gives a kernel's copies to a warpgroup of their own, which loads by TMA:
//
//                                   producer                  consumers
//     find the segment              find the segment          find the segment
//                                   describe its matrix
//     for each trip:          =>    for each trip:            for each trip:
//       copy a tile; wait             send a tile               receive a tile
//       multiply                                                multiply; release the tile
//
// The producer repeats the scalar code that its copies depend on, so it runs ahead, even into the
// next program. A tensor map has the bounds of the kernel's own view, so a neighbouring segment is
// never read. Short vectors travel with the tiles, and ordered additions go back the same way, so
// that only the producer waits for memory. A kernel that does not qualify keeps its cp.async
// copies.

#include "mlir/lib/Gpu/OperandCopies.h"
#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/PendingGroups.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Gpu/Transfers.h"
#include "mlir/lib/Transforms/PlanMemory.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Passes.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SPECIALIZEWARPS
#include "serra/mlir/Passes.h.inc"

namespace {

Value allocateVector(Emitter& b, unsigned stages, RankedTensorType vector) {
  return AllocOp::create(b, stages, vector, rowMajorLayout(vector));
}

class Specializer {
public:
  Specializer(func::FuncOp kernel, Transfers transfers)
      : kernel(kernel), transfers(std::move(transfers)) {}

  void rewrite(unsigned stages) {
    Block& entry = kernel.front();
    Operation* start = &entry.front();
    Emitter b(start);
    Values channels = makeChannels(b, stages);
    b.setLoc(kernel.getLoc());
    int64_t bytes = llvm::PowerOf2Ceil((channels.size() + 1) * kControlBytes);
    auto partitions = PartitionsOp::create(
        b, channels, allocateVector(b, 1, RankedTensorType::get({bytes}, b.getI8Type())));
    Block* consumers = b.createBlock(&partitions.getConsumers());
    consumers->getOperations().splice(consumers->end(), entry.getOperations(), start->getIterator(),
                                      entry.getTerminator()->getIterator());
    EndOp::create(b);

    b.createBlock(&partitions.getProducer());
    IRMapping copies;
    transfers.slice.copy(*consumers, b, copies, [&](Operation* root) { produce(root, b, copies); });
    EndOp::create(b);

    for (Transfer& transfer : transfers.inbound)
      receive(transfer);
    for (OrderedAddOp add : transfers.outbound) {
      Emitter here(add);
      OfferOp::create(here, add.getValue(), routes[add].channel);
      add.erase();
    }
    consumers->walk([](AsyncWaitOp wait) { wait.erase(); });
    consumers->walk([](Operation* op) {
      if (startsCopies(op) || (isa<AllocOp>(op) && op->use_empty()))
        op->erase();
    });
  }

private:
  /// How an access's data goes. Only a passenger has a buffer that is not its channel.
  struct Route {
    Value channel, buffer;
  };

  Values makeChannels(Emitter& b, unsigned stages) {
    Values channels;
    for (Transfer& transfer : transfers.inbound) {
      Operation* old = transfer.copy.getBuffer().getDefiningOp();
      SharedType one = transfer.copy.getBuffer().getType();
      b.setLoc(old->getLoc());
      Value channel = channels.emplace_back(AllocOp::create(
          b, transfer.loop ? stages : 1, one.getTile(), one.getLayout().getValue()));
      old->replaceAllUsesWith(ValueRange(channel));
      routes[transfer.copy] = {channel};
      for (LoadOp load : transfer.passengers)
        routes[load] = {channel, allocateVector(b, stages, load.getType())};
    }
    for (OrderedAddOp add : transfers.outbound) {
      RankedTensorType tile = add.getTileType();
      unsigned width = std::min<int64_t>(tile.getDimSize(1), kMaxPanelBytes / elementBytes(tile));
      b.setLoc(add.getLoc());
      routes[add] = {channels.emplace_back(AllocOp::create(b, 1, tile, panelLayout(tile, width)))};
    }
    return channels;
  }

  void produce(Operation* root, Emitter& b, IRMapping& copies) {
    auto window = dyn_cast<WindowOpInterface>(root);
    if (!window)
      return void(b.clone(*root, copies));
    auto own = [&](Value value) { return copies.lookupOrDefault(value); };
    auto [channel, buffer] = routes[root];
    Values index = llvm::map_to_vector<4>(window.getIndex(), own);
    if (buffer)
      return void(SendAlongOp::create(b, own(window.getBase()), index[0], own(window.getShape()[0]),
                                      own(window.getStrides()[0]), buffer, channel));
    auto add = dyn_cast<OrderedAddOp>(root);
    Operation* outermost = add ? DrainOp::create(b, index[0], index[1], channel,
                                                 own(add.getCounter()), own(add.getPlace()))
                               : SendOp::create(b, index[0], index[1], channel).getOperation();
    Values matrix = llvm::map_to_vector<4>(matrixOf(window), own);
    for (auto loop = outermost->getParentOfType<LoopLikeOpInterface>();
         loop && llvm::all_of(matrix, [&](Value v) { return loop.isDefinedOutsideOfLoop(v); });
         loop = loop->getParentOfType<LoopLikeOpInterface>())
      outermost = loop;
    OpBuilder before(outermost);
    TensorMapOp::create(before, root->getLoc(), matrix[0], matrix[1], matrix[2], matrix[3],
                        channel);
  }

  void receive(Transfer& transfer) {
    for (LoadOp load : transfer.passengers) {
      Emitter b(load);
      auto read = SharedLoadOp::create(b, load.getType(), routes[load].buffer, Value());
      load.replaceAllUsesWith(read.getResult());
      load.erase();
      transfer.addReader(read);
    }
    Value channel = transfer.copy.getBuffer();
    Emitter b(transfer.first);
    b.setLoc(transfer.copy.getLoc());
    Value stage = ReceiveOp::create(b, b.getI32Type(), channel);
    for (Operation* reader : transfer.readers) {
      auto product = dyn_cast<MmaOp>(reader);
      if (!product)
        cast<SharedLoadOp>(reader).getStageMutable().assign(stage);
      if (product && product.getLhs() == channel)
        product.getLhsStageMutable().assign(stage);
      if (product && product.getRhs() == channel)
        product.getRhsStageMutable().assign(stage);
    }
    b.setInsertionPointAfter(transfer.last);
    ReleaseOp::create(b, channel, stage);
  }

  func::FuncOp kernel;
  Transfers transfers;
  DenseMap<Operation*, Route> routes;
};

struct SpecializeWarps : impl::SpecializeWarpsBase<SpecializeWarps> {
  using Base::Base;

  void runOnOperation() override {
    // Fewer warps leave room for several programs, which already hide each other's loads.
    if (!getOperation()->hasAttr(kWarpgroupsAttr) || numWarps(getOperation()) != kConsumerWarps ||
        !hasOnlyLocalTokens(getOperation()))
      return markAllAnalysesPreserved();
    // TMA cannot gather or dequantise, and the consumers would wait for each such load.
    IndexAnalysis indices(getOperation());
    auto needsCopies = [&](scf::ForOp loop) {
      return operandSources(loop, indices).empty() ? WalkResult::advance()
                                                   : WalkResult::interrupt();
    };
    if (getOperation().walk(needsCopies).wasInterrupted())
      return markAllAnalysesPreserved();
    // Take the deepest pipeline that fits in shared memory, with the additions if one fits.
    bool hasAdditions = !collect<OrderedAddOp>(getOperation()).empty();
    for (bool takesAdditions : {true, false})
      for (unsigned depth = stages; depth >= 2 && (hasAdditions || !takesAdditions); --depth) {
        OwningOpRef<func::FuncOp> trial = getOperation().clone();
        FailureOr<Transfers> transfers = Transfers::find(*trial, takesAdditions);
        if (failed(transfers))
          return markAllAnalysesPreserved();
        Specializer(*trial, std::move(*transfers)).rewrite(depth);
        if (limit == 0 || planMemory(*trial).bytes <= limit)
          return getOperation().getBody().takeBody(trial->getBody());
      }
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tile
