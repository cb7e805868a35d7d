// Lowers a kernel to what one GPU thread does. A tile becomes one scalar for each slot of its
// layout.
#pragma once

#include "mlir/lib/Lowering/Rebuilder.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

namespace mlir::tile {

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// Emits `applyBases(bases, input)` on an i32.
Value emitLinearMap(Emitter& b, ArrayRef<unsigned> bases, Value input);

/// Calls `visit` with the index in thread 0, and the slots, of each run of `length` elements.
void forEachRun(const LinearLayout& layout, unsigned length,
                function_ref<void(unsigned, ArrayRef<unsigned>)> visit);

/// What the first lane holds in an i32. That tells ptxas that a warp's threads agree.
Value firstLanes(Emitter& b, Value value);

/// What the lane whose number differs by the bits of `distance` holds in `value`.
Value shuffleAcross(Emitter& b, Value value, unsigned distance);

/// The quotient of two unsigned i64, without the call that ptxas would make. Around a call it keeps
/// few values in registers.
Value divideInline(Emitter& b, Value dividend, Value divisor);

/// The same value, from which LLVM can hoist nothing.
Value renew(Emitter& b, Value value);

/// Emits volatile PTX. Several results come back as several values.
Values emitAsm(Emitter& b, StringRef text, StringRef constraints, TypeRange results,
               ValueRange operands);

class ThreadLowering : public Rebuilder {
public:
  explicit ThreadLowering(func::FuncOp kernel) : Rebuilder(kernel), indices(kernel) {}

  /// Replaces the kernel by an NVVM entry point. Its parameters end in the four that say which
  /// part of a long grid this launch is, or what there is to claim; see `serra::cuda::Function`.
  void run();

  /// The thread's number within its program.
  Value thread;
  Value warpgroup();

private:
  // LowerToNVVM.cpp: the function, and the dispatch.
  Type lowerType(Type type) override;
  /// A scalar that ptxas cannot see to be the same in all lanes, in a form that it can.
  Value agreed(Value scalar);
  /// Keeps what `emit` computes from the thread's number from being hoisted out of the loops around
  /// it, where it would hold registers throughout.
  void unhoisted(function_ref<void()> emit);
  void lowerBlock(Block& block) override;
  void lowerOp(Operation* op) override;
  SmallVector<Type> carriedTypes(Value tile) override;
  SmallVector<Values> send(ValueRange sources, ValueRange targets) override;
  void receive(Value target, ValueRange carried) override { define(target, carried); }
  /// These three take a scalar as a tile of one element, which every thread holds.
  LinearLayout layoutFor(Value value) const;
  Values slotsOf(Value value) const;
  void define(Value value, Values slots);
  void defineEach(Value tile, function_ref<Value(unsigned index)> element);
  /// Whether none of the bits in `mask` is set in the thread's number.
  Value isFirstThread(unsigned mask);
  ValueRange gridParameters();
  Value gridValue(unsigned axis, bool count);
  Value sharedMemory(AllocOp op);
  void lowerPrint(PrintOp op);
  void lowerAssert(AssertOp op);

  // Elementwise.cpp
  Value applyElementwise(Operation* op, ValueRange operands) override;
  void lowerElementwise(Operation* op);
  void lowerSelect(arith::SelectOp op);
  void lowerComparison(arith::CmpIOp op);
  void lowerConvertFp8(ConvertFp8Op op);

  // GlobalMemory.cpp
  class Window;
  void lowerLoad(LoadOp op);
  void lowerStore(StoreOp op);
  /// For the first index of each run: where it goes, and where it comes from.
  using CopyAddresses = DenseMap<unsigned, std::pair<Value, Value>>;
  CopyAddresses addressesOf(AsyncCopyOp op);
  void enterControlFlow(Operation* op) override;
  void lowerAsyncCopy(AsyncCopyOp op);
  void lowerAsyncGather(AsyncGatherOp op);
  using IndexedVisitor =
      function_ref<void(Value address, ValueRange predicates, ArrayRef<unsigned> slots)>;
  template <class Op>
  void forEachIndexedRun(Op op, Value active, IndexedVisitor visit);
  void lowerGather(GatherOp op);
  void lowerScatter(ScatterOp op);

  // Atomics.cpp
  Value update(AtomicOp op, Value address, Value value, Value expected);
  void lowerAtomic(AtomicOp op);

  // Rearrange.cpp
  class Exchange;
  void lowerSlice(SliceOp op);
  void lowerConcat(ConcatOp op);
  void lowerFlip(FlipOp op);
  void lowerSort(SortOp op);
  void lowerTake(TakeOp op);
  void lowerHistogram(HistogramOp op);

  // SharedMemory.cpp
  void storeToShared(Value tile, Value buffer);
  void lowerSharedLoad(SharedLoadOp op);

  // Reductions.cpp
  class Scratch;
  SmallVector<Values> elementsBySlot(ValueRange tiles) const;
  void defineBySlot(ValueRange tiles, ArrayRef<Values> elements);
  Values combineAcrossLanes(Region& combiner, const Values& own, unsigned distance);
  void lowerReduce(ReduceOp op);
  void lowerScan(ScanOp op);

  // Mma.cpp
  void multiplyOnTensorCores(MmaOp op);
  void multiplyScalars(MmaOp op);

  // Wgmma.cpp
  void startWarpgroupProduct(MmaOp op);
  /// Packs a tile into words here and now, if it is a warpgroup's left operand.
  void packOperand(Value tile);
  void lowerMmaWait(MmaWaitOp op);

  // Partitions.cpp
  struct Partitions;
  void lowerPartitions(PartitionsOp op);
  void lowerProgram(function_ref<void()> lowerBody);
  /// Calls `emit` to write the code of each producer warp that serves a channel.
  void forEachSender(function_ref<void()> emit);
  void lowerProducer(Block& program);
  /// The program's position along an axis, or after those its ticket.
  Value claimedId(unsigned axis) const;
  /// A barrier for the threads that hold tiles.
  void synchronize();
  void takeTurn();
  void passTurn();
  void lowerReceive(ReceiveOp op);
  void lowerRelease(ReleaseOp op);
  void lowerOffer(OfferOp op);

  // Tma.cpp
  /// Emits `work`, which takes the channel's number, in the code of the warp that serves `buffer`.
  void asSender(Value buffer, function_ref<void(unsigned)> work);
  Value currentMap(unsigned number);
  /// Fills in the fields that all of a channel's maps share.
  void startTensorMap(Value buffer);
  void lowerTensorMap(TensorMapOp op);
  void lowerSend(SendOp op);
  /// Leaves the arrays of a loop's passengers in shared memory, so that they take no registers.
  void parkPassengers(scf::ForOp loop);
  void lowerSendAlong(SendAlongOp op);
  void lowerDrain(DrainOp op);

  IndexAnalysis indices;
  /// Null outside a `tile.partitions`.
  Partitions* partitions = nullptr;
  LLVM::LLVMFuncOp function;
  Value warpgroupNumber;
  DenseMap<Value, Values> tiles;
  DenseMap<Operation*, CopyAddresses> copyAddresses;
};

} // namespace mlir::tile
