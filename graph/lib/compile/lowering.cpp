// Each value gets an array, and each op a step. A first pass, from the last op to the first, gives
// values the homes that outputs and inserts offer them; the second puts the rest in the arena.

#include "graph/lib/compile/lowering.h"

#include "graph/lib/plan/builder.h"

namespace serra::graph {
namespace {

using mlir::Operation;
using IrValue = mlir::Value;
using Outputs = std::vector<std::pair<std::string, IrValue>>;

class Lowering {
public:
  /// `known` gives the tensor of a value that no op among those lowered defines.
  Lowering(PlanBuilder& plan, std::function<Tensor(IrValue)> known)
      : plan_(plan), known_(std::move(known)) {}

  void run(llvm::ArrayRef<Operation*> ops, const Outputs& outputs) {
    lowered_.insert(ops.begin(), ops.end());
    std::vector<Array> results;
    for (const auto& [name, value] : outputs)
      offer(value, results.emplace_back(plan_.add_output({name, ir::typeOf(value).getTyped()})));
    for (Operation* op : llvm::reverse(ops))
      if (auto insert = mlir::dyn_cast<ir::InsertOp>(op))
        offer_windows(insert);

    for (Operation* op : ops) {
      plan_.begin(fmt::format("{}: {}", line_of(op->getLoc()), op->getName().stripDialect().str()));
      llvm::TypeSwitch<Operation*>(op)
          .Case<ir::InputOp, ir::PrecomputeOp, ir::EmptyOp, ir::MapOp, ir::GemmOp, ir::ReduceOp,
                ir::SoftmaxOp, ir::LayerNormOp, ir::GroupNormOp, ir::RowMaskOp, ir::CallOp,
                ir::ReshapeOp, ir::BroadcastOp, ir::TransposeOp, ir::SliceOp, ir::SplitOp,
                ir::ConcatOp, ir::InsertOp>([&](auto typed) { lower(typed); });
    }
    for (auto [output, result] : llvm::zip(outputs, results)) {
      plan_.begin("the output " + output.first);
      plan_.copy(read(output.second), result);
    }
  }

private:
  /// The value takes it if it has none yet, and an op here will write it.
  void offer(IrValue value, const Array& home) {
    Operation* op = value.getDefiningOp();
    if (homes_.contains(value) || !lowered_.contains(op) || mlir::isa<ir::InputOp>(op) ||
        ir::isView(op))
      return;
    if (auto once = mlir::dyn_cast<ir::PrecomputeOp>(op))
      return offer(yielded(once, value), home);
    if (auto reshape = mlir::dyn_cast<ir::ReshapeOp>(op)) {
      const std::optional<Layout> before = home.layout.reshape(ir::shapeOf(reshape.getSource()));
      if (!before)
        return;
      offer(reshape.getSource(), home.with(*before));
    }
    homes_.try_emplace(value, home);
  }

  void offer_windows(ir::InsertOp insert) {
    const Array whole = write(insert);
    homes_.try_emplace(insert.getDestination(), whole);
    if (insert.getInPlace())
      for (auto [input, start] : llvm::zip(insert.getInputs(), insert.getStarts()))
        offer(input, whole.window(insert.getAxis(), start, ir::shapeOf(input)[insert.getAxis()]));
  }

  static IrValue yielded(ir::PrecomputeOp once, IrValue result) {
    return once.getBody()->back().getOperand(mlir::cast<mlir::OpResult>(result).getResultNumber());
  }

  Array write(IrValue value) {
    if (!homes_.contains(value))
      homes_.try_emplace(value, plan_.add_temporary(ir::typeOf(value).getTyped()));
    return homes_.at(value);
  }

  Array read(IrValue value) {
    if (homes_.contains(value))
      return homes_.at(value);
    const Typed type = ir::typeOf(value).getTyped();
    auto fill = value.getDefiningOp<ir::FillOp>();
    const Array array =
        fill ? plan_.add_fill(type, fill.getValue()) : plan_.add_constant(known_(value));
    return homes_.try_emplace(value, array).first->second;
  }

  std::optional<Array> optional(IrValue value) {
    return value ? std::optional(read(value)) : std::nullopt;
  }

  std::vector<Array> all(mlir::ValueRange values, Array (Lowering::*access)(IrValue)) {
    std::vector<Array> arrays;
    for (IrValue value : values)
      arrays.push_back((this->*access)(value));
    return arrays;
  }

  void lower(ir::InputOp op) {
    Port port{op.getName().str(), op.getType().getTyped()};
    if (op.getDividesAttr())
      port.divides = op.getDividesAttr().getValue();
    homes_.try_emplace(op, plan_.add_input(std::move(port)));
  }

  void lower(ir::PrecomputeOp op) {
    for (IrValue result : op.getResults()) {
      const Array array = read(yielded(op, result));
      homes_.try_emplace(result, array);
    }
  }

  void lower(ir::EmptyOp op) { write(op); }

  void lower(ir::MapOp op) {
    plan_.add(MapTask{op.getFormula().getValue(), all(op.getInputs(), &Lowering::read),
                      all(op.getResults(), &Lowering::write)});
  }

  void lower(ir::GemmOp op) {
    auto row_major = [&](const Array& array, ir::Matrix matrix) {
      const int rank = array.layout.rank();
      return isColumnMajor(op.getLayout(), matrix)
                 ? array.with(array.layout.swap(rank - 2, rank - 1))
                 : array;
    };
    std::vector<Array> extras = all(op.getExtras(), &Lowering::read);
    for (Array& extra : extras)
      extra = row_major(extra.with(extra.layout.broadcast(ir::shapeOf(op))), ir::Matrix::result);
    plan_.add(tunable(GemmTask{row_major(read(op.getA()), ir::Matrix::a),
                               row_major(read(op.getB()), ir::Matrix::b),
                               row_major(write(op), ir::Matrix::result), extras,
                               ir::formulaOf(op.getEpilogueAttr()), op.getTf32()}));
  }

  void lower(ir::ReduceOp op) {
    using enum LineTask::Kind;
    constexpr std::array kinds{sum, mean, max, min};
    plan_.add(LineTask{kinds.at(static_cast<std::size_t>(op.getKind())), read(op.getSource()),
                       write(op), static_cast<int>(op.getAxis())});
  }

  void lower(ir::SoftmaxOp op) {
    plan_.add(LineTask{LineTask::Kind::softmax, read(op.getSource()), write(op),
                       static_cast<int>(op.getAxis())});
  }

  void lower(ir::LayerNormOp op) {
    plan_.add(LineTask{LineTask::Kind::layer_norm, read(op.getSource()), write(op),
                       ir::rankOf(op) - 1, optional(op.getGamma()), optional(op.getBeta()),
                       op.getEps(), ir::formulaOf(op.getEpilogueAttr())});
  }

  void lower(ir::GroupNormOp op) {
    plan_.add(tunable(GroupNormTask{read(op.getSource()), write(op), optional(op.getGamma()),
                                    optional(op.getBeta()), op.getGroups(), op.getEps(),
                                    ir::formulaOf(op.getEpilogueAttr())}));
  }

  void lower(ir::RowMaskOp op) {
    plan_.add(MaskTask{read(op.getSource()), write(op), op.getMaxLength()});
  }

  void lower(ir::CallOp op) {
    OperatorCall call{&find_operator(op.getCallee()), ir::scalarsOf(op.getScalars())};
    for (auto [name, tensor] :
         llvm::zip(op.getNames().getAsValueRange<mlir::StringAttr>(), op.getTensors()))
      call.tensors.emplace(name, read(tensor));
    call.outputs = all(op.getResults(), &Lowering::write);
    plan_.add(std::move(call));
  }

  void lower(ir::ReshapeOp op) {
    Array source = read(op.getSource());
    if (!homes_.contains(op))
      if (const std::optional<Layout> layout = source.layout.reshape(ir::shapeOf(op))) {
        homes_.try_emplace(op, source.with(*layout));
        return;
      }
    const Array home = write(op);
    plan_.copy(source, home.with(home.layout.reshape(source.layout.shape).value()));
  }

  void rearrange(Operation* op, const std::function<Layout(const Layout&)>& change) {
    const Array source = read(op->getOperand(0)), seen = source.with(change(source.layout));
    if (ir::isView(op))
      homes_.try_emplace(op->getResult(0), seen);
    else
      plan_.copy(seen, write(op->getResult(0)));
  }

  void lower(ir::BroadcastOp op) {
    rearrange(op, [&](const Layout& layout) { return layout.broadcast(ir::shapeOf(op)); });
  }

  void lower(ir::TransposeOp op) {
    rearrange(op, [&](const Layout& layout) { return layout.transpose(op.getOrder()); });
  }

  void lower(ir::SliceOp op) {
    rearrange(op, [&](const Layout& layout) {
      return layout.slice(op.getAxis(), op.getBegin(), op.getEnd() - op.getBegin());
    });
  }

  void lower(ir::SplitOp op) {
    plan_.add(PiecesTask{PiecesTask::Direction::split, read(op.getSource()),
                         all(op.getResults(), &Lowering::write), op.getStarts(),
                         static_cast<int>(op.getAxis())});
  }

  template <class Op>
    requires llvm::is_one_of<Op, ir::ConcatOp, ir::InsertOp>::value
  void lower(Op op) {
    plan_.add(PiecesTask{PiecesTask::Direction::concat, write(op),
                         all(op.getInputs(), &Lowering::read), op.getStarts(),
                         static_cast<int>(op.getAxis()), ir::formulaOf(op.getEpilogueAttr())});
  }

  PlanBuilder& plan_;
  std::function<Tensor(IrValue)> known_;
  llvm::DenseSet<Operation*> lowered_;
  llvm::DenseMap<IrValue, Array> homes_;
};

Tensor weight_of(ir::ConstantOp constant, const NamedTensors& weights) {
  const auto found = weights.find(constant.getName().str());
  const std::string what = fmt::format("{}: the constant '{}' is {}", line_of(constant.getLoc()),
                                       constant.getName().str(), constant.getType().str());
  if (found == weights.end() || !found->second.defined() || found->second.is_placeholder())
    fail("{}, but there is no such weight", what);
  const Tensor& weight = found->second;
  if (weight.dtype() != constant.getType().getDtype() ||
      weight.shape() != Ranges().most(ir::shapeOf(constant)))
    fail("{}, but its weight is {}", what, to_string(weight));
  return weight;
}

/// The values that are marked to be precomputed, and that a run reads. They are computed on the
/// CPU, by a plan of their own.
llvm::DenseMap<IrValue, Tensor> precompute(ir::ModelOp model, const NamedTensors& weights) {
  std::vector<Operation*> ops;
  Outputs outputs;
  auto runs = [&](Operation* user) { return user->getParentOp() == model; };
  for (ir::PrecomputeOp once : model.getOps<ir::PrecomputeOp>()) {
    once.walk([&](Operation* op) {
      if (!mlir::isa<ir::ConstantOp, ir::FillOp>(op))
        ops.push_back(op);
    });
    for (IrValue result : once.getResults())
      if (llvm::any_of(result.getUsers(), runs))
        outputs.emplace_back(std::to_string(outputs.size()), result);
  }
  PlanBuilder plan(Device::cpu(), {}, std::nullopt);
  Lowering(plan, [&](IrValue value) {
    return weight_of(value.getDefiningOp<ir::ConstantOp>(), weights);
  }).run(ops, outputs);
  const NamedTensors results =
      Context(Model(std::make_shared<Plan>(plan.finish())), Device::cpu()).run({});
  llvm::DenseMap<IrValue, Tensor> values;
  for (const auto& [name, value] : outputs)
    values[value] = results.at(name);
  return values;
}

} // namespace

Plan lower(ir::ModelOp model, Device device, const NamedTensors& weights, Strategy strategy,
           Coverage coverage) {
  model.walk([&](ir::ConstantOp constant) { weight_of(constant, weights); });
  PlanBuilder plan(device, model.getDimensions(), strategy, coverage);
  std::vector<Operation*> ops;
  Outputs outputs;
  std::vector<Typed> inputs;
  for (Operation& op : *model.getBody())
    if (auto output = mlir::dyn_cast<ir::OutputOp>(op))
      outputs.emplace_back(output.getName(), output.getValue());
    else if (!mlir::isa<ir::DimOp, ir::ConstantOp, ir::FillOp, ir::PrecomputeOp>(op))
      ops.push_back(&op);
  for (ir::InputOp input : model.getOps<ir::InputOp>())
    inputs.push_back(input.getType().getTyped());
  for (ir::DimOp dim : model.getOps<ir::DimOp>())
    if (!plan.find_source(inputs))
      fail<CompileError>("{}: no input has an axis that the dimension {} can be read from",
                         line_of(dim.getLoc()), dim.getName().str());

  const llvm::DenseMap<IrValue, Tensor> precomputed = precompute(model, weights);
  Lowering(plan, [&](IrValue value) {
    auto constant = value.getDefiningOp<ir::ConstantOp>();
    return constant ? weight_of(constant, weights) : precomputed.at(value);
  }).run(ops, outputs);
  return plan.finish();
}

} // namespace serra::graph
