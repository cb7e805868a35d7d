// A body is traced with every outer variable as a candidate for being carried. Afterwards, those
// that it did not change get their own values back, and the rest become operands and results.

#include "serra/dsl/control.h"

#include "dsl/lib/convert.h"
#include "dsl/lib/scope_guard.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

namespace serra {
namespace {

using namespace detail;
namespace scf = mlir::scf;
using mlir::tile::Values;

/// The outer variables that any of the bodies of one construct changes. The bodies were opened
/// with the same variables alive, so they list them alike.
class Carried {
public:
  Carried(Trace& trace, llvm::ArrayRef<Scope*> bodies) : trace_(trace) {
    trace.throw_late_error();
    for (const Scope* body : bodies) {
      for (const Scope::Outer& outer : body->outers)
        if (outer.after.getType() != outer.before.getType())
          refuse_change(outer);
    }
    for (size_t i = 0; i < bodies.front()->outers.size(); ++i)
      if (llvm::any_of(
              bodies, [&](Scope* body) { return body->outers[i].after != body->outers[i].inside; }))
        changed_.push_back(i);
  }

  Values before(const Scope& body) const {
    return llvm::map_to_vector<4>(changed_, [&](size_t i) { return body.outers[i].before; });
  }
  Values after(const Scope& body) const {
    return llvm::map_to_vector<4>(changed_, [&](size_t i) { return body.outers[i].after; });
  }

  /// Moves a body, whose terminator is in place, into `region`.
  void install(Scope& body, mlir::Region& region) const {
    llvm::BitVector unchanged(body.block().getNumArguments());
    for (auto [i, outer] : llvm::enumerate(body.outers)) {
      if (outer.inside == outer.before || llvm::is_contained(changed_, i))
        continue;
      outer.inside.replaceAllUsesWith(outer.before);
      unchanged.set(mlir::cast<mlir::BlockArgument>(outer.inside).getArgNumber());
    }
    body.block().eraseArguments(unchanged);
    region.takeBody(*body.region);
  }

  void bind(const Scope& body, mlir::ValueRange results) const {
    for (auto [i, result] : llvm::zip(changed_, results))
      trace_.bind(*body.outers[i].variable, result);
  }

private:
  [[noreturn]] void refuse_change(const Scope::Outer& outer) const {
    const auto line = [&](mlir::Value value) {
      const mlir::tile::SourceLine source = trace_.origin(value);
      return fmt::format("{}:{}", source.file.str(), source.line);
    };
    trace_.fail("a variable is {0} before this body, but {1} at its end: it was made at {2}, and "
                "became {1} at {3}",
                describe(outer.before), describe(outer.after), line(outer.before),
                line(outer.after));
  }

  Trace& trace_;
  std::vector<size_t> changed_;
};

template <class Terminator, class... Operands>
void end_with(Trace& trace, Scope& body, const Operands&... operands) {
  mlir::OpBuilder::InsertionGuard guard(trace.b);
  trace.b.setInsertionPointToEnd(&body.block());
  Terminator::create(trace.b, operands...);
}

Scope trace_body(const SourceLocation& where, bool carries, const std::function<void()>& body) {
  ScopeGuard guard(where, {}, carries);
  if (body)
    body();
  return guard.close();
}

/// For a step of either sign. The distance and the step's size may need all 64 bits, unsigned.
Tile count_trips(Trace& trace, const Tile& begin, const Tile& end, const Tile& step) {
  const Tile descends = step < 0, stalls = step == 0;
  const Tile low = select(descends, end, begin), high = select(descends, begin, end);
  const mlir::Value size = trace.value(select(stalls, 1, abs(step)));
  const Tile later =
      trace.tile(trace.b.createOrFold<mlir::arith::DivUIOp>(trace.value(high - low - 1), size));
  const Tile trips = later + 1, is_endless = trips <= 0;
  const Tile is_empty = high <= low;
  return select(stalls | is_empty, 0, select(is_endless, highest<i64>, trips));
}

template <class Op>
Tile grid_value(int axis, const SourceLocation& where) {
  At at(where);
  if (axis < 0 || axis > 2)
    at->fail("a grid has axes 0, 1 and 2, but not {}", axis);
  return at->tile(Op::create(at->b, at->b.getI64Type(), axis));
}

} // namespace

Tile program_id(int axis, SourceLocation where) {
  return grid_value<mlir::tile::ProgramIdOp>(axis, where);
}

Tile num_programs(int axis, SourceLocation where) {
  return grid_value<mlir::tile::NumProgramsOp>(axis, where);
}

std::array<Tile, 2> swizzle2d(const Operand& i, const Operand& j, const Operand& rows,
                              const Operand& columns, const Operand& group) {
  At at(i);
  const Tile width = cast<i64>(columns), number = width * i + j, size = width * group;
  const Tile first = number / size * group, height = minimum(cast<i64>(rows) - first, group);
  const Tile within = number % size;
  return {first + within % height, within / height};
}

Range::Range(const Operand& begin, const Operand& end, const Operand& step) : where_(end.where()) {
  At at(where_);
  begin_ = at->tile(to_index(*at, begin, "a range's start"));
  end_ = at->tile(to_index(*at, end, "a range's end"));
  step_ = at->tile(to_index(*at, step, "a range's step"));
  if (step.is_literal() && step.literal().integer() == 0)
    at->fail("a range's step cannot be 0");
  // The IR only counts upwards.
  if (!mlir::tile::isNonNegative(at->value(step_)))
    trips_ = count_trips(*at, begin_, end_, step_);
  else if (!step.is_literal())
    end_ = select(step_ > 0, end_, begin_);
}

Range::~Range() {
  if (open_scope_ == 0)
    return;
  Trace::current()->fail_later(where_, "a traced loop cannot be left by break or return; use "
                                       "exit_if, or while_ with a condition");
  Trace::current()->abandon(open_scope_);
}

Range::Iterator Range::begin() {
  At at(where_);
  Scope& body = at->open(at->b.getI64Type(), /*carries=*/true);
  open_scope_ = body.id;
  counter_ = at->tile(body.block().getArgument(0));
  if (trips_.defined())
    counter_ = begin_ + counter_ * step_;
  return Iterator(this);
}

Range::Iterator& Range::Iterator::operator++() {
  At at(range_->where_);
  range_->open_scope_ = 0;
  Scope body = at->close();
  Carried carried(*at, &body);
  const Range& range = *range_;
  const Values bounds =
      range.trips_.defined()
          ? Values{at->b.i64(0), at->value(range.trips_), at->b.i64(1)}
          : Values{at->value(range.begin_), at->value(range.end_), at->value(range.step_)};
  auto loop = scf::ForOp::create(at->b, bounds[0], bounds[1], bounds[2], carried.before(body));
  end_with<scf::YieldOp>(*at, body, carried.after(body));
  carried.install(body, loop.getRegion());
  carried.bind(body, loop.getResults());
  return *this;
}

void if_(const Operand& condition, const std::function<void()>& then,
         const std::function<void()>& otherwise) {
  mlir::Value test = to_condition(*At(condition), condition);
  Scope first = trace_body(condition.where(), /*carries=*/false, then);
  Scope second = trace_body(condition.where(), /*carries=*/false, otherwise);
  At at(condition);
  Carried carried(*at, {&first, &second});
  Values before = carried.before(first);
  auto branch = scf::IfOp::create(at->b, mlir::ValueRange(before).getTypes(), test, false, false);
  for (auto [body, region] : llvm::zip(std::array{&first, &second}, branch->getRegions())) {
    end_with<scf::YieldOp>(*at, *body, carried.after(*body));
    carried.install(*body, region);
  }
  carried.bind(first, branch.getResults());
}

void detail::if_without_captures(const Operand& condition, const std::function<void()>& then) {
  if_(condition, [&] {
    then();
    At at(condition);
    if (at->b.getInsertionBlock()->empty())
      at->fail("this branch does nothing: a return ends only its lambda, and the program goes on; "
               "to end the program, use exit_if(condition)");
  });
}

void while_(const std::function<Tile()>& condition, const std::function<void()>& body,
            SourceLocation where) {
  mlir::Value test;
  Scope head = trace_body(where, /*carries=*/true, [&] {
    Tile result = condition();
    test = to_condition(*At(where), result);
  });
  Scope trip = trace_body(where, /*carries=*/true, body);
  At at(where);
  Carried carried(*at, {&head, &trip});
  Values before = carried.before(head);
  auto loop = scf::WhileOp::create(at->b, mlir::ValueRange(before).getTypes(), before);
  end_with<scf::ConditionOp>(*at, head, test, carried.after(head));
  end_with<scf::YieldOp>(*at, trip, carried.after(trip));
  carried.install(head, loop.getBefore());
  carried.install(trip, loop.getAfter());
  carried.bind(head, loop.getResults());
}

void exit_if(const Operand& condition) {
  At at(condition);
  mlir::tile::ExitIfOp::create(at->b, to_condition(*at, condition));
}

void print(std::string_view label, const Operand& value) {
  At at(value);
  const DType dtype = computed_as(dtype_of_operand(*at, value));
  mlir::tile::PrintOp::create(at->b, llvm::StringRef(label),
                              to_value(*at, value, is_unsigned(dtype) ? DType::u64 : dtype),
                              is_unsigned(dtype));
}

void device_assert(const Operand& condition, std::string_view message) {
  At at(condition);
  require_bool(*at, condition, "an assertion");
  bool is_scalar = shape_of_operand(*at, condition).empty();
  mlir::Value holds = to_value(*at, is_scalar ? condition : min(condition));
  mlir::tile::AssertOp::create(at->b, holds, llvm::StringRef(message));
}

} // namespace serra
