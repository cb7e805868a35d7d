// An operator's pass as plain data: what it requires of its arguments, the shapes of its results
// and scratch, and its launches. Every number in it is an expression over the arguments' dtypes,
// sizes and strides, so one plan serves every call on every device.
//
// Exports store plans, so an enumeration here only ever grows at its end.
#pragma once

#include "serra/runtime/dtype.h"

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace serra::plan {

inline constexpr int max_nodes = 4096, max_results = 8;

/// Every value is an i64. A truth is 0 or 1, a dtype is its number, and a real is its bits.
/// Arithmetic saturates, and dividing by 0 gives 0.
enum class Op : std::uint8_t {
  constant,
  // Of a slot. An axis that a tensor lacks has size 1 and stride 0.
  number,
  given,  ///< Whether the caller passed it.
  wanted, ///< Whether the caller passed a result, or asked for a new one.
  dtype,
  rank,
  size,
  stride,
  misalignment, ///< Its address modulo 16.
  // Of the run.
  answer, ///< What a host step returned, or 0 if it has not run.
  tile,   ///< A size of the configuration that a tuned launch is in.
  is_cpu,
  has_warpgroups,
  threads,
  capturing,
  specializes, ///< Whether a GPU's settings and driver let a kernel have a producer.
  // Of other nodes.
  select, ///< Evaluates only the side that it takes.
  add,
  sub,
  mul,
  div,
  ceil_div,
  mod,
  min,
  max,
  less,
  equal,
  same, ///< As `equal`, but two symbolic sizes are the same only if they always are.
  has_bit,
  real_less,
  power_of_two,
  bit_width,
  to_real,
  to_integer,
  f32_bits,
  inverse_root,
};

/// How many nodes an op takes.
constexpr int arity(Op op) {
  return op < Op::select ? 0 : op == Op::select ? 3 : op < Op::power_of_two ? 2 : 1;
}

/// The value of an op of one or two operands.
SERRA_API i64 apply(Op op, i64 a, i64 b);

struct Node {
  Op op;
  /// Earlier nodes; or a slot and an axis; or the number of a step or of a tile size.
  std::array<int, 3> operands{};
  i64 value = 0;

  auto operator<=>(const Node&) const = default;
};

// Positions among a plan's nodes and views.
enum class NodeId : int {};
enum class ViewId : int {};
/// The slots are a plan's parameters, then `max_results` results, and then its scratch.
enum class Slot : int {};

struct Shape {
  NodeId rank;
  std::vector<NodeId> sizes;
};

/// A row-major tensor that exists from its first use to the end of the run.
struct Scratch {
  NodeId dtype;
  Shape shape;
};

/// Some elements of the tensor in a slot.
struct View {
  struct Layout {
    NodeId dtype;
    std::vector<NodeId> shape, strides;
    NodeId offset;
  };

  Slot slot;
  /// If this is false, a list leaves it out.
  NodeId present;
  /// Without one, it is the tensor as it is.
  std::optional<Layout> layout;
};

/// An argument of a kernel, of a host function, or of a message.
struct Operand {
  enum class Kind : std::uint8_t {
    integer,
    real,
    tensor,
    jagged,
    list,
    given_list,    ///< A parameter's list of tensors.
    given_numbers, ///< Each of a parameter's numbers in turn.
    error_word,    ///< The stream's error word, and then the code that stands for the messages.
    dtype,
    sizes, ///< A rank, and then that many sizes or more.
  };

  Kind kind;
  std::vector<NodeId> nodes;
  std::vector<ViewId> views;
};

/// An argument must have memory on the run's device, and no result may overlap it.
struct Input {
  Slot slot;
  std::string name;
};

struct Require {
  NodeId condition;
  /// As fmt writes it.
  std::string message;
  std::vector<Operand> operands;
  /// Whether row-major copies of the tensors would pass.
  bool of_strides;
};

/// Makes a result, or checks the one that the caller gave.
struct Result {
  Slot slot;
  std::string name;
  NodeId dtype;
  Shape shape;
};

/// A rule for each element of some i32 or i64 vectors. The host checks it before a launch on the
/// CPU, and a GPU does within the launch. It holds if one of the vectors is absent. A
/// validation, which launches nothing, passes over a rule for scratch.
struct Check {
  enum class Kind : std::uint8_t {
    offsets, ///< They start at 0, never decrease, and stay within the limit.
    squares, ///< Each is a square.
    product, ///< The first is the product of the other two.
    equal,
    fit,    ///< Each, once cut to the first limit, is within the second.
    total,  ///< None is negative, and their running sum stays within the limit.
    within, ///< Each is at least 0, and less than the limit.
  };
  enum class Reading : std::uint8_t {
    elements,
    lengths, ///< The differences of offsets.
    sides,   ///< Their square roots.
    gaps,    ///< One less than the lengths, or 0.
  };
  struct Series {
    ViewId view;
    Reading reading;
  };

  Kind kind;
  std::vector<Series> series;
  std::vector<NodeId> limits;
  /// One for each way to fail, over the position and three numbers. checks.cpp says which.
  std::vector<std::string> messages;
  /// A tensor that the host describes after the message.
  std::optional<ViewId> shown;
};

/// Calls a function of the runtime library by name.
struct Host {
  enum class Kind : std::uint8_t {
    check,   ///< For a run on the CPU, and for a validation anywhere.
    measure, ///< For both on any device, though it waits for a GPU.
    work,    ///< For a run.
  };

  Kind kind;
  std::string function;
  std::vector<Operand> arguments;
};

/// The autotuner's key and default for a launch, whose grid and arguments then use `Op::tile`.
struct Tuning {
  struct Flag {
    std::string word;
    NodeId applies;
  };

  NodeId dtype, rows, batch, bound;
  std::vector<NodeId> widths, tiles;
  std::vector<Flag> flags;
};

struct Launch {
  std::string kernel;
  std::array<NodeId, 3> grid;
  NodeId warps, stages, allow_tf32;
  std::vector<Operand> arguments;
  std::optional<Tuning> tuning;
  /// Whether on a GPU it also makes the checks of all earlier steps.
  bool checks;
  /// Those that the kernel itself may report.
  std::vector<std::string> messages;
  /// Whether a run that does not need it still compiles it, so that other lengths compile nothing.
  /// An export has no use for that, and does not keep it.
  std::optional<NodeId> eager = {};
};

struct Step {
  /// It is taken if both hold. The second depends on lengths, so precompiling ignores it.
  NodeId when, needed;
  std::variant<Input, Require, Result, Check, Host, Launch> action;
};

struct Plan {
  Slot result(int position) const { return Slot(static_cast<int>(parameters.size()) + position); }
  Slot first_scratch() const { return result(max_results); }
  const Node& operator[](NodeId id) const { return nodes[static_cast<std::size_t>(id)]; }
  const View& operator[](ViewId id) const { return views[static_cast<std::size_t>(id)]; }

  /// A later release may add parameters after these, for which None or 0 changes nothing.
  std::vector<std::string> parameters;
  std::vector<Node> nodes;
  std::vector<Scratch> scratch;
  std::vector<View> views;
  std::vector<Step> steps;
};

} // namespace serra::plan
