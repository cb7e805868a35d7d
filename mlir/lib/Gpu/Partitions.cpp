// The warps of a block with a producer, and their loops over programs.
//
// A block starts with the program of its own number, and claims further ones from a counter at the
// start of the launch's scratch. One producer warp does that, and tells all others through a
// channel.

#include "mlir/lib/Gpu/Partitions.h"

#include "mlir/lib/Gpu/Channel.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {
namespace {

/// Barrier 0 is the whole block's. Each consumer warpgroup waits for its turn at one of its own.
constexpr unsigned kConsumersBarrier = 1;
constexpr unsigned kFirstTurnBarrier = 2;

constexpr unsigned kClaimStages = 2;
/// A claim is a program's three numbers, of which the first is -1 once there are no more, and the
/// ticket that it draws.
constexpr unsigned kClaimBytes = 16;

void meet(Emitter& b, StringRef how, Value barrier) {
  std::string name = ("llvm.nvvm.barrier.cta." + how + ".aligned.count").str();
  LLVM::CallIntrinsicOp::create(b, b.getStringAttr(name),
                                ValueRange{barrier, b.i32(kConsumerWarps * kWarpSize)});
}

void setRegisters(Emitter& b, StringRef direction, unsigned count) {
  emitAsm(b, llvm::formatv("setmaxnreg.{0}.sync.aligned.u32 {1};", direction, count).str(), "", {},
          {});
}

Value widen(Emitter& b, Value number) {
  return arith::ExtUIOp::create(b, b.getI64Type(), number);
}

/// Posts the block's next program. `grid` is the three sizes, and the address of the counter.
/// A block's tickets rise, so the lowest one that has not ended is always at work.
void claim(Emitter& b, ValueRange grid, Value hasClaimed, Value tickets, Value message,
           Value leads) {
  Value blocks = widen(b, NVVM::GridDimXOp::create(b, b.getI32Type()));
  Value width = widen(b, renew(b, grid[0])), height = widen(b, renew(b, grid[1]));
  Value total = b.mul(b.mul(width, height), widen(b, grid[2]));
  Value own = widen(b, NVVM::BlockIdXOp::create(b, b.getI32Type()));
  auto count = [&]() -> Values {
    Value old = emitAsm(b, "mov.b64 $0, 0;\n@$2 atom.global.add.u64 $0, [$1], 1;", "=&l,l,b",
                        b.getI64Type(), {grid[3], leads})[0];
    return {b.add(blocks, firstLanes(b, old))};
  };
  // The counter is cleared only for a grid that has more programs than blocks.
  Value number = b.branch(b.bitAnd(hasClaimed, b.less(blocks, total)), count,
                          [&] { return Values{b.select(hasClaimed, total, own)}; })[0];
  Value line = divideInline(b, number, width);
  Value plane = divideInline(b, line, height);
  Value x = b.select(b.less(number, total), b.sub(number, b.mul(line, width)), b.i64(-1));
  Values ids = {x, b.sub(line, b.mul(plane, height)), plane, plane};
  for (Value& id : ids)
    id = b.resize(id, b.getI32Type());
  if (tickets)
    ids.back() = emitAsm(b, "mov.b32 $0, 0;\n@$2 atom.global.add.u32 $0, [$1], 1;", "=&r,l,b",
                         b.getI32Type(), {tickets, b.bitAnd(leads, b.less(number, total))})[0];
  b.when(leads, [&] { b.store(b.pack(ids), message, kClaimBytes); });
}

} // namespace

void ThreadLowering::synchronize() {
  if (partitions)
    meet(b, "sync", b.i32(kConsumersBarrier));
  else
    NVVM::Barrier0Op::create(b);
}

void ThreadLowering::takeTurn() {
  meet(b, "sync", b.add(warpgroup(), kFirstTurnBarrier));
}

void ThreadLowering::passTurn() {
  meet(b, "arrive", b.sub(b.i32(kFirstTurnBarrier + 1), warpgroup()));
}

void ThreadLowering::lowerReceive(ReceiveOp op) {
  unsigned number = partitions->numberOf(op.getChannel());
  const Channel& channel = partitions->channels[number];
  setScalar(op, channel.receive(channel.step(partitions->receivers[number])));
}

void ThreadLowering::lowerRelease(ReleaseOp op) {
  Value stage = scalar(op.getStage()), leads = partitions->isFirstLane;
  if (!op.getStage().getDefiningOp<ReceiveOp>())
    leads = b.bitAnd(leads, b.atLeast(stage, b.i32(0)));
  // Each lane has read the passengers for itself.
  if (passengersOf(op.getChannel()) > 0)
    synchronizeWarp(b);
  partitions->channels[partitions->numberOf(op.getChannel())].release(stage, leads);
}

void ThreadLowering::lowerOffer(OfferOp op) {
  unsigned number = partitions->numberOf(op.getChannel());
  const Channel& channel = partitions->channels[number];
  Value stage = channel.acquire(channel.step(partitions->receivers[number]));
  unhoisted([&] { storeToShared(op.getValue(), op.getChannel()); });
  emitAsm(b, "fence.proxy.async.shared::cta;", "", {}, {});
  synchronizeWarp(b);
  channel.commit(stage, partitions->isFirstLane);
}

Value ThreadLowering::claimedId(unsigned axis) const {
  return partitions->programIds[axis];
}

/// What the arguments and the thread's number lead to is computed anew for each program. LLVM would
/// hoist it all, to stay in registers throughout.
void ThreadLowering::lowerProgram(function_ref<void()> lowerBody) {
  SmallVector<std::pair<Value, Value>> originals;
  for (Value argument : kernel.getArguments()) {
    Type type = argument.getType();
    if (!argument.use_empty() && (isa<PointerType>(type) || type.isInteger(64))) {
      originals.emplace_back(argument, scalar(argument));
      setScalar(argument, renew(b, scalar(argument)));
    }
  }
  unhoisted(lowerBody);
  NextProgramOp::create(b);
  for (auto [argument, value] : originals)
    setScalar(argument, value);
}

void ThreadLowering::forEachSender(function_ref<void()> emit) {
  auto from = [&](auto& self, unsigned warp) -> Values {
    auto own = [&] {
      partitions->warp = warp;
      emit();
      return Values();
    };
    if (warp + 1 == partitions->warps)
      return own();
    return b.branch(b.isZero(b.add(partitions->producerWarp, -int64_t{warp})), own,
                    [&] { return self(self, warp + 1); });
  };
  from(from, 0);
}

/// From the first use of a channel on, each warp has code of its own, and so holds in registers
/// only what its own channels need.
void ThreadLowering::lowerProducer(Block& program) {
  auto usesChannel = [](Operation& op) {
    return op.walk([](TensorMapOp) { return WalkResult::interrupt(); }).wasInterrupted();
  };
  auto ops = program.without_terminator();
  Block::iterator parting = llvm::find_if(ops, usesChannel);
  lowerOps({ops.begin(), parting});
  forEachSender([&] { lowerOps({parting, ops.end()}); });
}

void ThreadLowering::lowerPartitions(PartitionsOp op) {
  Partitions state{op.getChannels(), servicesOf(op)};
  partitions = &state;
  auto control = [&](unsigned number) {
    return b.advance(scalar(op.getControl()), b.getI8Type(), b.i32(number * kControlBytes));
  };
  int64_t scratchBytes = 0;
  for (auto [number, buffer] : llvm::enumerate(state.buffers)) {
    unsigned stages = cast<SharedType>(buffer.getType()).getStages();
    state.channels.emplace_back(b, control(number), stages);
    state.receivers.emplace_back(b);
    state.mapOffsets.push_back(scratchBytes);
    scratchBytes += (stages + 1) * kTensorMapBytes;
    if (state.services[number].rank == state.senders.size())
      state.senders.emplace_back(Variable(b));
  }
  function->setAttr(kScratchAttr, b.getI64IntegerAttr(scratchBytes));
  ValueRange grid = gridParameters();
  Value block = widen(b, NVVM::BlockIdXOp::create(b, b.getI32Type()));
  state.scratch =
      b.advance(grid[3], b.getI8Type(), b.add(b.mul(block, scratchBytes), kTensorMapBytes));
  state.isFirstLane = isFirstThread(kWarpSize - 1);

  // The warp of the last inbound channel finishes a program last of those that run ahead, so it
  // claims no earlier than it must.
  unsigned claimer = 0;
  for (auto [buffer, service] : llvm::zip(state.buffers, state.services)) {
    state.warps = std::max(state.warps, service.warp + 1);
    claimer = isOutbound(buffer) ? claimer : service.warp;
  }
  Value tickets;
  op.walk([&](TicketOp ticket) { tickets = scalar(ticket.getCounter()); });
  Channel claims(b, control(state.buffers.size()), kClaimStages);
  Variable progress(b), taken = progress.field(0, 8), hasClaimed = progress.field(8, 1);
  b.when(b.isZero(thread), [&] {
    for (auto [buffer, channel] : llvm::zip(state.buffers, state.channels))
      if (isOutbound(buffer))
        channel.initialize(kConsumerWarps, 1);
      else
        channel.initialize(1 + kWarpSize * passengersOf(buffer), kConsumerWarps);
    claims.initialize(1, kConsumerWarps + state.warps);
    // TMA reaches the barriers through the async proxy.
    emitAsm(b, "fence.proxy.async.shared::cta;", "", {}, {});
  });
  NVVM::Barrier0Op::create(b);

  auto forEachProgram = [&](function_ref<void()> beforeEach, function_ref<void()> body) {
    SmallVector<Type> ids(tickets ? 4 : 3, b.getI32Type());
    auto loop = scf::WhileOp::create(b, ids, ValueRange(), nullptr, nullptr);
    b.setInsertionPointToStart(loop.getBeforeBody());
    beforeEach();
    Value stage = claims.receive(claims.step(taken));
    Values claimed = b.unpack(b.load(VectorType::get(4, b.getI32Type()),
                                     claims.message(b.mul(stage, kClaimBytes)), kClaimBytes));
    claimed.truncate(ids.size());
    // As with the warpgroup's number, ptxas must know that a warp's threads agree.
    for (Value& id : claimed)
      id = firstLanes(b, id);
    claims.release(stage, state.isFirstLane);
    scf::ConditionOp::create(b, b.atLeast(claimed[0], b.i32(0)), claimed);
    b.setInsertionPointToStart(loop.getAfterBody());
    state.programIds.assign(loop.getAfterArguments().begin(), loop.getAfterArguments().end());
    lowerProgram(body);
    // Unless a warp meets here, ptxas takes it for divergent throughout, and uses no uniform
    // register.
    synchronizeWarp(b);
    scf::YieldOp::create(b);
    b.setInsertionPointAfter(loop);
  };
  auto produce = [&] {
    setRegisters(b, "dec", producerRegisters(op));
    state.producerWarp =
        firstLanes(b, b.add(b.shiftRight(thread, kLaneBits), -int{kConsumerWarps}));
    auto post = [&] {
      b.when(b.isZero(b.add(state.producerWarp, -int64_t{claimer})), [&] {
        Value stage = claims.acquire(taken.get());
        claim(b, grid, b.isNonZero(hasClaimed.get()), tickets,
              claims.message(b.mul(stage, kClaimBytes)), state.isFirstLane);
        synchronizeWarp(b);
        claims.commit(stage, state.isFirstLane);
        hasClaimed.set(b.i32(1));
      });
    };
    b.when(b.less(state.producerWarp, b.i32(state.warps)), [&] {
      forEachSender([&] {
        for (Value buffer : state.buffers)
          startTensorMap(buffer);
      });
      forEachProgram(post, [&] { lowerProducer(op.getProducer().front()); });
    });
    return Values();
  };
  auto consume = [&] {
    setRegisters(b, "inc", consumerRegisters(op));
    if (op.walk([](TakeTurnOp) { return WalkResult::interrupt(); }).wasInterrupted())
      b.when(b.isNonZero(warpgroup()), [&] { passTurn(); });
    forEachProgram([] {}, [&] { lowerBlock(op.getConsumers().front()); });
    return Values();
  };
  b.branch(b.atLeast(warpgroup(), b.i32(kConsumerWarps / kProducerWarps)), produce, consume);
  partitions = nullptr;
}

} // namespace mlir::tile
