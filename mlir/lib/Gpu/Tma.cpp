// A producer warp's loads and stores by the tensor memory accelerator.
//
// The warp writes each tensor map itself, so a map can have the bounds of one segment, and a launch
// needs nothing from the host but scratch. A channel of S stages has S + 1 maps in rotation. By the
// time that one is written again S later tiles have been given stages, so its own have landed.
//
// A matrix that no map can describe, such as an empty one or one of repeated rows, is copied by the
// warp's own threads instead. So is a store that starts before its matrix, which TMA cannot make.

#include "mlir/lib/Gpu/AsmOperands.h"
#include "mlir/lib/Gpu/Channel.h"
#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/SharedAccess.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {
namespace {

constexpr int64_t kMaxBoxRows = 256;
/// Positions are 32-bit. Beyond these limits a tile still lies wholly outside its matrix.
constexpr int64_t kMaxExtent = 1 << 30;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;

/// A channel's message is the draft of its map, and then these, for a matrix that has none. The
/// address, size and stride of each passenger's array follow.
enum Number { Address, Rows, Columns, Stride, Top, Left, Passengers };

Value place(Emitter& b, const Channel& channel, unsigned number) {
  return channel.message(b.i32(kTensorMapBytes + 8 * number));
}

void leave(Emitter& b, const Channel& channel, unsigned first, ValueRange values, Value leads) {
  synchronizeWarp(b);
  b.when(leads, [&] {
    for (auto [number, value] : llvm::enumerate(values))
      b.store(value, place(b, channel, first + number), 8);
  });
  synchronizeWarp(b);
}

Value isWithin(Emitter& b, Value value, Value least, int64_t end) {
  return b.bitAnd(b.atLeast(value, least), b.less(value, b.i64(end)));
}

struct Field {
  StringRef name;
  std::string value;
  unsigned bits = 32;
};

/// Sets fields of the map at $0, in the lane for which $1 holds.
std::string replaceFields(ArrayRef<Field> fields) {
  std::string text = "{\n@!$1 bra others;\n";
  for (const auto& [name, value, bits] : fields)
    text += llvm::formatv("tensormap.replace.tile.{0}.shared::cta.b1024.b{1} [$0], {2};\n", name,
                          bits, value);
  return text + "others:\n}\nbar.warp.sync -1;\n";
}

/// Copies the map at $0 to $2, whose generic address is $3. Triton too waits for an empty group
/// here, since ptxas leaves the fence incomplete without that.
constexpr StringLiteral kPublishMap =
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
    "[$2], [$0], 128;\n"
    "fence.proxy.tensormap::generic.acquire.gpu [$3], 128;\n"
    "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;";

/// A producer has few registers, so a fallback reads each number when it is needed.
Value recall(Emitter& b, const Channel& channel, unsigned number) {
  return emitAsm(b, "ld.volatile.shared.b64 $0, [$1];", "=l,r", b.getI64Type(),
                 sharedAddress(b, place(b, channel, number)))[0];
}

/// Spreads a stage's pieces of `length` elements over a warp's lanes. `visit` takes a piece's
/// addresses in shared and in global memory, and how many of its elements the matrix has.
void forEachPiece(Emitter& b, const Channel& channel, SharedType type, Value stage, Value lane,
                  int64_t length, function_ref<void(Value, Value, Value)> visit) {
  Type element = type.getTile().getElementType(), i64 = b.getI64Type();
  auto read = [&](Number number) { return recall(b, channel, number); };
  int64_t across = type.getTile().getDimSize(1);
  Bases offsets = *type.getLayout().getValue().invertSlots();
  auto piece = [&](Value first) {
    emitAsm(b, ".pragma \"nounroll\";", "", {}, {});
    Value index = b.add(first, b.mul(lane, length));
    Value i = b.add(read(Top), b.resize(b.shiftRight(index, llvm::Log2_64(across)), i64));
    Value isInside = b.bitAnd(b.atLeast(i, b.i64(0)), b.less(i, read(Rows)));
    Value start = b.mul(i, read(Stride));
    Value j = b.add(read(Left), b.resize(b.bitAnd(index, across - 1), i64)), end = read(Columns);
    isInside = b.bitAnd(isInside, b.bitAnd(b.atLeast(j, b.i64(0)), b.less(j, end)));
    Value count = b.resize(b.min(b.sub(end, j), b.i64(length)), b.getI32Type());
    Value base = LLVM::IntToPtrOp::create(b, b.pointerType(kGlobalSpace), read(Address));
    visit(b.advance(stage, element, emitLinearMap(b, offsets, index)),
          b.advance(base, element, b.add(start, j)), b.select(isInside, count, b.i32(0)));
  };
  // The lanes make the same trips, or ptxas would take the warp for divergent from here on.
  b.loop(b.i32(0), b.i32(type.getTile().getNumElements()), length * kWarpSize, piece);
}

/// Each lane takes 16 bytes at a time, and the warp waits for them all.
void copyByThreads(Emitter& b, const Channel& channel, SharedType type, Value stage, Value lane) {
  forEachPiece(b, channel, type, stage, lane, 8, [&](Value to, Value from, Value count) {
    NVVM::CpAsyncOp::create(b, to, from, 16, NVVM::LoadCacheModifierKind::CG, b.mul(count, 2));
  });
  NVVM::CpAsyncCommitGroupOp::create(b);
  NVVM::CpAsyncWaitGroupOp::create(b, 0);
  emitAsm(b, "fence.proxy.async.shared::cta;", "", {}, {});
  synchronizeWarp(b);
}

void addByThreads(Emitter& b, const Channel& channel, SharedType type, Value stage, Value lane,
                  Value adds) {
  forEachPiece(b, channel, type, stage, lane, 1, [&](Value from, Value to, Value count) {
    b.when(b.isNonZero(count), [&] {
      Value term = b.load(b.getF32Type(), from, 4);
      auto sum = [&] { return Values{b.addf(b.load(b.getF32Type(), to, 4), term)}; };
      b.store(b.branch(adds, sum, [&] { return Values{term}; })[0], to, 4);
    });
  });
  synchronizeWarp(b);
}

/// The statement that moves a stage by TMA. Its first operand is the map.
class Boxes : public AsmOperands {
public:
  Boxes(Emitter& b, SharedType type, Value stage, Value map, Value row, Value column) : b(b) {
    add(LLVM::AddrSpaceCastOp::create(b, b.pointerType(), map), "l");
    auto narrow = [&](Value position) {
      return b.resize(b.clamp(position, -kMaxExtent, kMaxExtent), b.getI32Type());
    };
    Value top = narrow(row), left = narrow(column);
    int64_t rows = type.getTile().getDimSize(0), width = panelWidth(type);
    for (int64_t j = 0; j < type.getTile().getDimSize(1); j += width)
      for (int64_t i = 0; i < rows; i += kMaxBoxRows) {
        int64_t offset = elementBytes(type.getTile()) * (j * rows + i * width);
        std::string shared = add(b.add(sharedAddress(b, stage), offset), "r");
        std::string x = add(b.add(left, j), "r"), y = add(b.add(top, i), "r");
        boxes.emplace_back("[" + shared + "]", "[$0, {" + x + ", " + y + "}]");
      }
  }

  /// `format` for each box, with its places in shared and in global memory.
  std::string each(const std::string& format) const {
    std::string text;
    for (const auto& [shared, global] : boxes)
      text += llvm::formatv(format.c_str(), shared, global);
    return text;
  }

  void emitBlock(const std::string& text) const { emit(b, "{\n" + text + "}"); }

private:
  Emitter& b;
  SmallVector<std::pair<std::string, std::string>> boxes;
};

} // namespace

void ThreadLowering::asSender(Value buffer, function_ref<void(unsigned)> work) {
  unsigned number = partitions->numberOf(buffer);
  if (partitions->services[number].warp == partitions->warp)
    work(number);
}

Value ThreadLowering::currentMap(unsigned number) {
  Value slot = b.shiftRight(partitions->senderOf(number).map.get(), 1);
  return b.advance(partitions->scratch, b.getI8Type(),
                   b.add(b.mul(slot, kTensorMapBytes), partitions->mapOffsets[number]));
}

void ThreadLowering::startTensorMap(Value buffer) {
  auto type = cast<SharedType>(buffer.getType());
  Type element = type.getTile().getElementType();
  unsigned width = panelWidth(type);
  int64_t rows = std::min(type.getTile().getDimSize(0), kMaxBoxRows);
  std::string text = replaceFields(
      {{"rank", "1"},
       {"box_dim", "0, " + std::to_string(width)},
       {"box_dim", "1, " + std::to_string(rows)},
       {"element_stride", "0, 1"},
       {"element_stride", "1, 1"},
       {"elemtype", element.isF16()   ? "6"
                    : element.isF32() ? "7"
                                      : "10"},
       {"interleave_layout", "0"},
       {"swizzle_mode", std::to_string(llvm::Log2_32(width * elementBytes(element)) - 4)},
       {"fill_mode", "0"}});
  asSender(buffer, [&](unsigned number) {
    const Channel& channel = partitions->channels[number];
    b.store(b.i32(0), channel.message(b.mul(b.bitAnd(thread, kWarpSize - 1), 4)), 4);
    synchronizeWarp(b);
    emitAsm(b, text, "r,b", {},
            {sharedAddress(b, channel.message(b.i32(0))), partitions->isFirstLane});
  });
}

void ThreadLowering::lowerTensorMap(TensorMapOp op) {
  SharedType type = op.getChannel().getType();
  Values matrix = {scalar(op.getBase()), scalar(op.getRows()), scalar(op.getColumns()),
                   scalar(op.getStride())};
  Value rows = matrix[1], columns = matrix[2], stride = matrix[3];
  int64_t bytes = elementBytes(type.getTile());
  asSender(op.getChannel(), [&](unsigned number) {
    const Channel& channel = partitions->channels[number];
    const Partitions::Sender& sender = partitions->senderOf(number);
    Value fits = b.bitAnd(b.bitAnd(isWithin(b, rows, b.i64(1), kMaxExtent),
                                   isWithin(b, columns, b.i64(1), kMaxExtent)),
                          isWithin(b, stride, columns, kMaxStrideBytes / bytes));
    // No store relies on TMA to clip within its 16 bytes.
    if (isOutbound(op.getChannel()))
      fits = b.bitAnd(fits, b.isZero(b.bitAnd(columns, kMaxAccessBytes / bytes - 1)));
    sender.fits.set(b.resize(fits, b.getI32Type()));
    synchronizeWarp(b);
    auto publish = [&] {
      Value next = b.bitAnd(b.add(sender.map.get(), 1), -2);
      sender.map.set(b.select(b.less(b.i32(2 * type.getStages()), next), b.i32(0), next));
      Value map = currentMap(number);
      std::string text = replaceFields({{"global_address", "$4", 64},
                                        {"global_dim", "1, $5"},
                                        {"global_dim", "0, $6"},
                                        {"global_stride", "0, $7", 64}});
      emitAsm(b, text + kPublishMap.str(), "r,b,l,l,l,r,r,l", {},
              {sharedAddress(b, channel.message(b.i32(0))), partitions->isFirstLane, map,
               LLVM::AddrSpaceCastOp::create(b, b.pointerType(), map), matrix[0],
               b.resize(rows, b.getI32Type()), b.resize(columns, b.getI32Type()),
               b.mul(stride, bytes)});
      return Values();
    };
    auto remember = [&] {
      leave(b, channel, Address, matrix, partitions->isFirstLane);
      return Values();
    };
    if (!isOutbound(op.getChannel()))
      return void(b.branch(b.likely(fits), publish, remember));
    remember();
    b.when(fits, publish);
  });
}

void ThreadLowering::lowerSend(SendOp op) {
  SharedType type = op.getChannel().getType();
  Value row = scalar(op.getRow()), column = scalar(op.getColumn());
  asSender(op.getChannel(), [&](unsigned number) {
    const Channel& channel = partitions->channels[number];
    const Partitions::Sender& sender = partitions->senderOf(number);
    Value stage = channel.acquire(channel.step(sender.position));
    Value to =
        b.advance(scalar(op.getChannel()), b.getI8Type(), b.mul(stage, type.getStageBytes()));
    auto byMap = [&] {
      Boxes boxes(b, type, to, currentMap(number), row, column);
      std::string full = "[" + boxes.add(channel.full(stage), "r") + "]";
      boxes.emitBlock(".reg .pred leads;\nelect.sync _|leads, -1;\n"
                      "@leads mbarrier.arrive.expect_tx.shared::cta.b64 _, " +
                      full + ", " + std::to_string(type.getStageBytes()) + ";\n" +
                      boxes.each("@leads cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::"
                                 "complete_tx::bytes {0}, {1}, " +
                                 full + ";\n"));
      sender.map.set(b.bitOr(sender.map.get(), b.i32(1)));
      return Values();
    };
    auto byThreads = [&] {
      leave(b, channel, Top, {row, column}, partitions->isFirstLane);
      copyByThreads(b, channel, type, to, b.bitAnd(thread, kWarpSize - 1));
      channel.commit(stage, partitions->isFirstLane);
      return Values();
    };
    b.branch(b.likely(b.isNonZero(sender.fits.get())), byMap, byThreads);
  });
}

void ThreadLowering::parkPassengers(scf::ForOp loop) {
  DenseMap<Value, Values> arrays;
  for (SendAlongOp op : loop.getOps<SendAlongOp>()) {
    Values array = {op.getBase(), op.getSize(), op.getStride()};
    Values& earlier = arrays[op.getChannel()];
    if (earlier.size() == kMaxPassengers * array.size() ||
        !llvm::all_of(array, [&](Value value) { return loop.isDefinedOutsideOfLoop(value); }))
      continue;
    partitions->parked[op] = Passengers + earlier.size();
    for (Value value : array)
      earlier.push_back(scalar(value));
  }
  for (Value buffer : partitions->buffers)
    if (!arrays[buffer].empty())
      asSender(buffer, [&](unsigned number) {
        leave(b, partitions->channels[number], Passengers, arrays[buffer], partitions->isFirstLane);
      });
}

/// Each lane arrives once its own copies have landed, so the warp does not wait.
void ThreadLowering::lowerSendAlong(SendAlongOp op) {
  RankedTensorType vector = op.getBuffer().getType().getTile();
  Type element = vector.getElementType();
  asSender(op.getChannel(), [&](unsigned number) {
    const Channel& channel = partitions->channels[number];
    Value stage = channel.lastStage(partitions->senderOf(number).position.get());
    Value to = b.advance(scalar(op.getBuffer()), element, b.mul(stage, vector.getNumElements()));
    Value base = scalar(op.getBase()), size = scalar(op.getSize()), stride = scalar(op.getStride());
    if (unsigned at = partitions->parked.lookup(op)) {
      base = LLVM::IntToPtrOp::create(b, base.getType(), recall(b, channel, at));
      size = recall(b, channel, at + 1);
      stride = getConstantIntValue(stride) ? stride : recall(b, channel, at + 2);
    }
    for (int64_t first = 0; first < vector.getNumElements(); first += kWarpSize) {
      Value own = b.add(b.bitAnd(thread, kWarpSize - 1), first);
      b.when(b.less(own, b.i32(vector.getNumElements())), [&] {
        Value at = b.add(scalar(op.getIndex()), b.resize(own, b.getI64Type()));
        Value isInside = b.bitAnd(b.atLeast(at, b.i64(0)), b.less(at, size));
        Value from = b.advance(base, element, b.mul(at, stride));
        NVVM::CpAsyncOp::create(b, b.advance(to, element, own), from, 4,
                                NVVM::LoadCacheModifierKind::CA,
                                b.select(isInside, b.i32(4), b.i32(0)));
      });
    }
    emitAsm(b, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", "r", {},
            channel.full(stage));
  });
}

void ThreadLowering::lowerDrain(DrainOp op) {
  SharedType type = op.getChannel().getType();
  Value row = scalar(op.getRow()), column = scalar(op.getColumn());
  Value counter = scalar(op.getCounter()), place = scalar(op.getPlace());
  asSender(op.getChannel(), [&](unsigned number) {
    const Channel& channel = partitions->channels[number];
    const Partitions::Sender& sender = partitions->senderOf(number);
    Value from = scalar(op.getChannel()), leads = partitions->isFirstLane;
    emitAsm(
        b,
        "{\n.reg .pred waits;\n.reg .b32 done;\nagain:\nld.acquire.gpu.global.b32 done, [$0];\n"
        "setp.ne.s32 waits, done, $1;\nvote.sync.any.pred waits, waits, -1;\n@waits bra again;\n}",
        "l,r", {}, {counter, place});
    Value stage = channel.receive(channel.step(sender.position));
    auto byMap = [&] {
      Boxes boxes(b, type, from, currentMap(number), row, column);
      std::string lane = boxes.add(leads, "b"), adds = boxes.add(b.isNonZero(place), "b");
      boxes.emitBlock(
          "@!" + lane + " bra others;\nfence.proxy.async.global;\n" +
          boxes.each("@" + adds +
                     " cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group"
                     " {1}, {0};\n@!" +
                     adds +
                     " cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"
                     " {1}, {0};\n") +
          "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;\nothers:\n");
      sender.map.set(b.bitOr(sender.map.get(), b.i32(1)));
      return Values();
    };
    auto byThreads = [&] {
      leave(b, channel, Top, {row, column}, leads);
      addByThreads(b, channel, type, from, b.bitAnd(thread, kWarpSize - 1), b.isNonZero(place));
      return Values();
    };
    Value startsInside = b.atLeast(b.bitOr(row, column), b.i64(0));
    b.branch(b.likely(b.bitAnd(b.isNonZero(sender.fits.get()), startsInside)), byMap, byThreads);
    channel.release(stage, leads);
    emitAsm(b,
            "cp.async.bulk.wait_group 0;\nfence.proxy.async.global;\n"
            "@$2 st.release.gpu.global.b32 [$0], $1;\nbar.warp.sync -1;",
            "l,r,b", {}, {counter, b.add(place, 1), leads});
  });
}

} // namespace mlir::tile
