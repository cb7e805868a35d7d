// Each value gets an array, and each op a step. A first pass, from the last op to the first, gives
// values the homes that outputs and inserts offer them; the second puts the rest in the arena.

#include "graph/lib/compile/lowering.h"

#include "graph/lib/compile/op_lowering.h"
#include "runtime/lib/layout.h"

namespace serra::graph {

using mlir::Operation;
using IrValue = mlir::Value;

void Lowering::run(llvm::ArrayRef<Operation*> ops, const Outputs& outputs) {
  lowered_.insert(ops.begin(), ops.end());
  std::vector<Array> results;
  for (const auto& [name, value] : outputs)
    offer(value, results.emplace_back(plan.add_output({name, ir::typeOf(value).getTyped()})));
  for (Operation* op : llvm::reverse(ops))
    if (auto insert = mlir::dyn_cast<ir::InsertOp>(op))
      offer_windows(insert);

  for (Operation* op : ops) {
    plan.begin(fmt::format("{}: {}", line_of(op->getLoc()), op->getName().stripDialect().str()));
    has_elements_ = llvm::any_of(op->getResults(),
                                 [](IrValue result) { return product(ir::shapeOf(result)) != 0; });
    if (auto executable = mlir::dyn_cast<ir::ExecutableOpInterface>(op))
      executable.lower(*this);
  }
  for (auto [output, result] : llvm::zip(outputs, results)) {
    plan.begin("the output " + output.first);
    plan.copy(read(output.second), result);
  }
}

/// The value takes it if it has none yet, and an op here will write it.
void Lowering::offer(IrValue value, const Array& home) {
  Operation* op = value.getDefiningOp();
  if (homes_.contains(value) || !lowered_.contains(op) || mlir::isa<ir::InputOp>(op) ||
      ir::isView(op))
    return;
  if (auto once = mlir::dyn_cast<ir::PrecomputeOp>(op))
    return offer(once.getYielded(value), home);
  if (auto reshape = mlir::dyn_cast<ir::ReshapeOp>(op)) {
    const std::optional<Layout> before = home.layout.reshape(ir::shapeOf(reshape.getSource()));
    if (!before)
      return;
    offer(reshape.getSource(), home.with(*before));
  }
  homes_.try_emplace(value, home);
}

void Lowering::offer_windows(ir::InsertOp insert) {
  const Array whole = write(insert);
  homes_.try_emplace(insert.getDestination(), whole);
  if (insert.getInPlace())
    for (auto [input, start] : llvm::zip(insert.getInputs(), insert.getStarts()))
      offer(input, whole.window(insert.getAxis(), start, ir::shapeOf(input)[insert.getAxis()]));
}

Array Lowering::write(IrValue value) {
  if (!homes_.contains(value))
    homes_.try_emplace(value, plan.add_temporary(ir::typeOf(value).getTyped()));
  return homes_.at(value);
}

Array Lowering::read(IrValue value) {
  if (homes_.contains(value))
    return homes_.at(value);
  const Typed type = ir::typeOf(value).getTyped();
  auto fill = value.getDefiningOp<ir::FillOp>();
  const Array array =
      fill ? plan.add_fill(type, fill.getValue()) : plan.add_constant(known_(value));
  return homes_.try_emplace(value, array).first->second;
}

std::optional<Array> Lowering::pass_live_rows(IrValue operand, mlir::ValueRange results) {
  const auto keeps_rows = [&](IrValue result) {
    return ir::rankOf(result) > 0 && ir::shapeOf(result)[0] == ir::shapeOf(operand)[0];
  };
  if (!live_.contains(operand) || !llvm::all_of(results, keeps_rows))
    return std::nullopt;
  const Array count = live_.at(operand);
  for (IrValue result : results)
    set_live_rows(result, count);
  return count;
}

std::vector<Array> Lowering::all(mlir::ValueRange values, Array (Lowering::*access)(IrValue)) {
  std::vector<Array> arrays;
  for (IrValue value : values)
    arrays.push_back((this->*access)(value));
  return arrays;
}

namespace {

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
  Lowering::Outputs outputs;
  auto runs = [&](Operation* user) { return user->getParentOp() == model; };
  for (ir::PrecomputeOp once : model.getOps<ir::PrecomputeOp>()) {
    once.walk([&](Operation* op) {
      if (mlir::isa<ir::ExecutableOpInterface>(op))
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

Plan lower(ir::ModelOp model, Device device, const NamedTensors& weights,
           const CompileOptions& options, Coverage coverage) {
  model.walk([&](ir::ConstantOp constant) { weight_of(constant, weights); });
  PlanBuilder plan(device, model.getDimensions(), options.strategy, coverage);
  std::vector<Operation*> ops;
  Lowering::Outputs outputs;
  std::vector<Typed> inputs;
  for (Operation& op : *model.getBody())
    if (auto output = mlir::dyn_cast<ir::OutputOp>(op))
      outputs.emplace_back(output.getName(), output.getValue());
    else if (mlir::isa<ir::ExecutableOpInterface>(op) && !op.hasTrait<ir::CompileTime>())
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
    if (!constant)
      return precomputed.at(value);
    // Between devices, the plan makes a copy anyway.
    const Tensor weight = weight_of(constant, weights);
    const bool copies = !options.share_weights && device.is_cpu() && weight.device().is_cpu();
    return copies ? host_copy(device, weight) : weight;
  }).run(ops, outputs);
  return plan.finish();
}

} // namespace serra::graph
