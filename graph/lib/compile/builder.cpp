// Adds ops to a graph on behalf of the user's C++.

#include "graph/lib/compile/module.h"
#include "serra/graph/ops.h"

#include <numeric>

namespace serra::graph {
namespace {

using detail::Access;
using detail::Module;

template <class... Arguments>
[[noreturn]] void refuse(const Where& where, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) {
  fail<CompileError>("{}:{}: {}", where.file_name(), where.line(),
                     fmt::format(format, std::forward<Arguments>(arguments)...));
}

const std::shared_ptr<Module>& module_of(const Value& value, const Where& where) {
  if (!value.defined())
    refuse(where, "the tensor is undefined");
  return Access::module(value);
}

/// One call by the user. The ops that it makes join the graph together, or not at all.
class Edit {
public:
  Edit(std::shared_ptr<Module> module, const Where& where)
      : module_(std::move(module)), lock_(module_->session->mutex), where_(where),
        builder_(&module_->session->context),
        location_(mlir::FileLineColLoc::get(builder_.getStringAttr(where.file_name()), where.line(),
                                            where.column())) {
    builder_.setInsertionPointToEnd(&made_);
  }
  Edit(const Value& first, const Where& where) : Edit(module_of(first, where), where) {}

  mlir::OpBuilder& builder() { return builder_; }
  mlir::Location location() const { return location_; }

  mlir::Value operator[](const Value& value) const {
    if (module_of(value, where_) != module_)
      refuse(where_, "the tensors belong to different graphs");
    return Access::unwrap(value);
  }
  mlir::Value optional(const Value& value) const {
    return value.defined() ? (*this)[value] : nullptr;
  }
  llvm::SmallVector<mlir::Value> operator[](const std::vector<Value>& values) const {
    return llvm::map_to_vector(values, [&](const Value& value) { return (*this)[value]; });
  }

  ir::ArrayType type(DType dtype, const Sizes& shape) {
    return ir::ArrayType::get(builder_.getContext(), dtype, shape);
  }

  /// Gives what `work` does, with the user's line on anything that it objects to.
  template <class Work>
  auto placing(Work work) const {
    try {
      return work();
    } catch (const ArgumentError& error) {
      refuse(where_, "{}", error.what());
    }
  }

  /// An op that is given its result type, if it has one.
  template <class Op, class... Arguments>
  Op checked(const Arguments&... arguments) {
    Op op = Op::create(builder_, location_, arguments...);
    placing([&] { op.check(); });
    return op;
  }

  template <class Op, class... Arguments>
  Op inferred(const Arguments&... arguments) {
    mlir::OperationState state(location_, Op::getOperationName());
    Op::build(builder_, state, mlir::TypeRange{builder_.getNoneType()}, arguments...);
    const auto& properties = state.getOrAddProperties<typename Op::Properties>();
    state.types = placing([&] { return Op::infer({state.operands, nullptr, properties}); });
    return mlir::cast<Op>(builder_.create(state));
  }

  template <class Op>
  void claim_name(std::string_view name) {
    if (module_->names.contains({Op::getOperationName(), std::string(name)}))
      refuse(where_, "there is already a {} called '{}'", Op::getOperationName().str(), name);
    claimed_.emplace_back(Op::getOperationName(), name);
  }

  /// Gives the results of the last op.
  std::vector<Value> commit_all() {
    const std::size_t size = module_->size + made_.getOperations().size();
    if (size > max_graph_ops)
      refuse(where_, "a graph may have at most {} ops", max_graph_ops);
    for (mlir::Operation& op : made_)
      placing([&] { ir::checkBounds(&op, module_->ranges); });
    std::vector<Value> results;
    for (mlir::Value result : made_.back().getResults())
      results.push_back(Access::wrap(module_, result));
    module_->size = size;
    module_->names.insert(claimed_.begin(), claimed_.end());
    mlir::Block* body = module_->model().getBody();
    body->getOperations().splice(body->end(), made_.getOperations());
    return results;
  }
  Value commit() { return commit_all().front(); }

private:
  std::shared_ptr<Module> module_;
  std::scoped_lock<std::mutex> lock_;
  Where where_;
  mlir::OpBuilder builder_;
  mlir::Location location_;
  mlir::Block made_;
  std::vector<std::pair<llvm::StringRef, std::string>> claimed_;
};

int axis_of(const Value& x, int axis, const Where& where) {
  module_of(x, where);
  if (axis < -x.rank() || axis >= x.rank())
    refuse(where, "{} has no axis {}", ir::typeOf(Access::unwrap(x)).str(), axis);
  return axis < 0 ? axis + x.rank() : axis;
}

Value make_map(const std::function<Formula()>& formula, const std::vector<Value>& inputs,
               const Where& where) {
  if (inputs.empty())
    refuse(where, "an elementwise op needs a tensor among its operands");
  Edit edit(inputs[0], where);
  auto attribute = ir::FormulaAttr::get(edit.builder().getContext(), edit.placing(formula));
  if (attribute.getValue().results().size() != 1)
    refuse(where, "the formula must have one result");
  edit.inferred<ir::MapOp>(attribute, edit[inputs]);
  return edit.commit();
}

Value apply(Formula::Node node, std::initializer_list<Term> terms) {
  Formula::Builder builder;
  std::vector<Value> inputs;
  for (int position = 0; const Term& term : terms) {
    node.operands.at(position++) = term.number ? builder.literal(*term.number)
                                               : builder.input(static_cast<int>(inputs.size()));
    if (!term.number)
      inputs.push_back(term.tensor);
  }
  return make_map([&] { return builder.finish(builder.add(node)); }, inputs, terms.begin()->where);
}

Value reduce(ir::Reduction kind, const Value& x, int axis, bool keep, const Where& where) {
  axis = axis_of(x, axis, where);
  Edit edit(x, where);
  mlir::Value reduced = edit.inferred<ir::ReduceOp>(kind, edit[x], axis);
  if (!keep) {
    Sizes shape = x.shape();
    shape.erase(shape.begin() + axis);
    edit.checked<ir::ReshapeOp>(edit.type(x.dtype(), shape), reduced);
  }
  return edit.commit();
}

mlir::Value add_input(Edit& edit, const std::string& name, ir::ArrayType type,
                      ir::SizeAttr divides = {}) {
  edit.claim_name<ir::InputOp>(name);
  return edit.checked<ir::InputOp>(type, name, divides);
}

ir::ArrayType type_of(const Value& value) {
  if (!value.defined())
    fail("the tensor is undefined");
  return ir::typeOf(Access::unwrap(value));
}

} // namespace

DType Value::dtype() const {
  return type_of(*this).getDtype();
}

const Sizes& Value::shape() const {
  return type_of(*this).getShape();
}

const Size& Value::size(int axis, Where where) const {
  axis = axis_of(*this, axis, where);
  return shape()[axis];
}

Size Graph::dimension(std::string_view name, i64 min, i64 max, const std::vector<i64>& hints,
                      Where where) {
  Edit edit(module_, where);
  edit.claim_name<ir::DimOp>(name);
  edit.checked<ir::DimOp>(name, min, max,
                          hints.empty() ? nullptr : edit.builder().getDenseI64ArrayAttr(hints));
  edit.commit_all();
  module_->ranges = Ranges(module_->model().getDimensions());
  return Size::named(std::string(name));
}

Value Graph::input(std::string_view name, DType dtype, const Sizes& shape, Where where) {
  Edit edit(module_, where);
  add_input(edit, std::string(name), edit.type(dtype, shape));
  return edit.commit();
}

JaggedValue Graph::jagged_input(std::string_view name, DType dtype, const Sizes& shape,
                                const Size& batch, DType offsets, Where where) {
  if (shape.empty())
    refuse(where, "jagged values need an axis of rows");
  Edit edit(module_, where);
  mlir::Value values = add_input(edit, std::string(name), edit.type(dtype, shape));
  add_input(edit, std::string(name) + ".offsets", edit.type(offsets, {batch + 1}),
            ir::SizeAttr::get(edit.builder().getContext(), shape[0]));
  return {Access::wrap(module_, values), edit.commit()};
}

Value Graph::constant(std::string_view name, DType dtype, const Sizes& shape, Where where) {
  Edit edit(module_, where);
  edit.checked<ir::ConstantOp>(edit.type(dtype, shape), name);
  return edit.commit();
}

Value Graph::full(DType dtype, const Sizes& shape, double value, Where where) {
  Edit edit(module_, where);
  edit.checked<ir::FillOp>(edit.type(dtype, shape), value);
  return edit.commit();
}

void Graph::output(std::string_view name, const Value& value, Where where) {
  Edit edit(module_, where);
  edit.claim_name<ir::OutputOp>(name);
  ir::OutputOp::create(edit.builder(), edit.location(), name, edit[value]);
  edit.commit_all();
}

Value map(std::string_view formula, const std::vector<Value>& inputs, Where where) {
  return make_map([&] { return Formula::parse(formula); }, inputs, where);
}

// clang-format off
Value operator+(const Term& a, const Term& b) { return apply({Function::add}, {a, b}); }
Value operator-(const Term& a, const Term& b) { return apply({Function::sub}, {a, b}); }
Value operator*(const Term& a, const Term& b) { return apply({Function::mul}, {a, b}); }
Value operator/(const Term& a, const Term& b) { return apply({Function::div}, {a, b}); }
Value operator-(const Term& x) { return apply({Function::neg}, {x}); }
Value operator<(const Term& a, const Term& b) { return apply({Function::less}, {a, b}); }
Value operator<=(const Term& a, const Term& b) { return apply({Function::less_equal}, {a, b}); }
Value operator>(const Term& a, const Term& b) { return b < a; }
Value operator>=(const Term& a, const Term& b) { return b <= a; }
Value equal(const Term& a, const Term& b) { return apply({Function::equal}, {a, b}); }
Value minimum(const Term& a, const Term& b) { return apply({Function::min}, {a, b}); }
Value maximum(const Term& a, const Term& b) { return apply({Function::max}, {a, b}); }
Value abs(const Term& x) { return apply({Function::abs}, {x}); }
Value exp(const Term& x) { return apply({Function::exp}, {x}); }
Value log(const Term& x) { return apply({Function::log}, {x}); }
Value sqrt(const Term& x) { return apply({Function::sqrt}, {x}); }
Value rsqrt(const Term& x) { return apply({Function::rsqrt}, {x}); }
Value sin(const Term& x) { return apply({Function::sin}, {x}); }
Value cos(const Term& x) { return apply({Function::cos}, {x}); }
Value tanh(const Term& x) { return apply({Function::tanh}, {x}); }
Value erf(const Term& x) { return apply({Function::erf}, {x}); }
Value sigmoid(const Term& x) { return apply({Function::sigmoid}, {x}); }
Value relu(const Term& x) { return apply({Function::relu}, {x}); }
Value gelu(const Term& x) { return apply({Function::gelu}, {x}); }
Value swish(const Term& x) { return apply({Function::swish}, {x}); }
// clang-format on

Value select(const Term& condition, const Term& a, const Term& b) {
  return apply({Function::select}, {condition, a, b});
}

Value cast(const Term& x, DType dtype) {
  return apply({.function = Function::cast, .dtype = dtype}, {x});
}

Value gemm(const Value& a, const Value& b, std::string_view layout, bool allow_tf32, Where where) {
  const std::optional<ir::GemmLayout> known = ir::symbolizeGemmLayout(layout);
  if (!known)
    refuse(where, "a layout is three letters, each r or c, got '{}'", layout);
  Edit edit(a, where);
  edit.inferred<ir::GemmOp>(*known, edit[a], edit[b], mlir::ValueRange(), nullptr, allow_tf32);
  return edit.commit();
}

Value bmm(const Value& a, const Value& b, std::string_view layout, bool allow_tf32, Where where) {
  if (a.defined() && b.defined() && (a.rank() != 3 || b.rank() != 3))
    refuse(where, "bmm takes operands of rank 3, got {} and {}", type_of(a).str(),
           type_of(b).str());
  return gemm(a, b, layout, allow_tf32, where);
}

Value sum(const Value& x, int axis, bool keep, Where where) {
  return reduce(ir::Reduction::sum, x, axis, keep, where);
}
Value mean(const Value& x, int axis, bool keep, Where where) {
  return reduce(ir::Reduction::mean, x, axis, keep, where);
}
Value max(const Value& x, int axis, bool keep, Where where) {
  return reduce(ir::Reduction::max, x, axis, keep, where);
}
Value min(const Value& x, int axis, bool keep, Where where) {
  return reduce(ir::Reduction::min, x, axis, keep, where);
}

Value softmax(const Value& x, int axis, Where where) {
  Edit edit(x, where);
  edit.inferred<ir::SoftmaxOp>(edit[x], axis_of(x, axis, where));
  return edit.commit();
}

Value layer_norm(const Value& x, const Value& gamma, const Value& beta, double eps, Where where) {
  Edit edit(x, where);
  edit.inferred<ir::LayerNormOp>(edit[x], edit.optional(gamma), edit.optional(beta), eps, nullptr);
  return edit.commit();
}

Value group_norm(const Value& x, i64 groups, const Value& gamma, const Value& beta, double eps,
                 Where where) {
  Edit edit(x, where);
  edit.inferred<ir::GroupNormOp>(edit[x], groups, edit.optional(gamma), edit.optional(beta), eps,
                                 nullptr);
  return edit.commit();
}

Value concat(const std::vector<Value>& inputs, int axis, Where where) {
  if (inputs.empty())
    refuse(where, "concat needs at least one input");
  Edit edit(inputs[0], where);
  edit.inferred<ir::ConcatOp>(edit[inputs], axis_of(inputs[0], axis, where), nullptr);
  return edit.commit();
}

std::vector<Value> split(const Value& x, const Sizes& sizes, int axis, Where where) {
  axis = axis_of(x, axis, where);
  if (std::accumulate(sizes.begin(), sizes.end(), Size()) != x.size(axis))
    refuse(where, "the sizes {} do not add up to axis {} of {}", to_string(sizes), axis,
           type_of(x).str());
  Edit edit(x, where);
  edit.inferred<ir::SplitOp>(edit[x], axis, Size(), sizes);
  return edit.commit_all();
}

Value slice(const Value& x, int axis, const Size& begin, const Size& end, Where where) {
  Edit edit(x, where);
  edit.inferred<ir::SliceOp>(edit[x], axis_of(x, axis, where), begin, end);
  return edit.commit();
}

Value reshape(const Value& x, const Sizes& shape, Where where) {
  Edit edit(x, where);
  edit.checked<ir::ReshapeOp>(edit.type(x.dtype(), shape), edit[x]);
  return edit.commit();
}

Value broadcast(const Value& x, const Sizes& shape, Where where) {
  Edit edit(x, where);
  edit.checked<ir::BroadcastOp>(edit.type(x.dtype(), shape), edit[x]);
  return edit.commit();
}

Value transpose(const Value& x, const std::vector<int>& order, Where where) {
  Edit edit(x, where);
  auto axes = llvm::map_to_vector(order, [&](int axis) -> i64 { return axis_of(x, axis, where); });
  if (order.empty()) {
    axes = llvm::to_vector(llvm::seq<i64>(x.rank()));
    std::swap(axes[axis_of(x, -2, where)], axes[axis_of(x, -1, where)]);
  }
  edit.inferred<ir::TransposeOp>(edit[x], llvm::ArrayRef(axes));
  return edit.commit();
}

std::vector<Value> call(std::string_view name, const std::map<std::string, CallArgument>& arguments,
                        const std::optional<Size>& rows, Where where) {
  std::vector<std::pair<std::string, Value>> tensors;
  std::map<std::string, Argument> scalars;
  for (const auto& [key, argument] : arguments)
    std::visit(llvm::makeVisitor(
                   [&](const Value& tensor) {
                     if (tensor.defined())
                       tensors.emplace_back(key, tensor);
                   },
                   [&](auto scalar) { scalars[key] = scalar; }),
               argument);
  if (tensors.empty())
    refuse(where, "{} needs a tensor among its arguments", name);
  Edit edit(tensors[0].second, where);
  auto operands = llvm::map_to_vector(
      tensors, [&](const auto& tensor) { return std::pair(tensor.first, edit[tensor.second]); });
  edit.placing([&] {
    return ir::createCall(edit.builder(), edit.location(), name, operands, scalars, rows);
  });
  return edit.commit_all();
}

Value to_padded(const JaggedValue& x, i64 max_length, double padding, Where where) {
  return call("jagged_to_padded_dense",
              {{"values", x.values},
               {"offsets", x.offsets},
               {"max_length", max_length},
               {"padding_value", padding}},
              std::nullopt, where)[0];
}

JaggedValue to_jagged(const Value& padded, const JaggedValue& like, Where where) {
  return {call("dense_to_jagged", {{"dense", padded}, {"x_offsets", like.offsets}},
               like.values.size(0, where), where)[0],
          like.offsets};
}

} // namespace serra::graph
