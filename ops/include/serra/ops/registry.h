// Every operator by name, for callers that choose one at run time: the command line, graphs and
// bindings. C++ that knows its operator calls the typed function instead.
#pragma once

#include "serra/ops/schema.h"

#include <functional>
#include <span>

namespace serra {

namespace plan {
class Routine;
} // namespace plan

/// What an operator's forward pass writes.
struct Results {
  /// One for each output of the schema.
  std::vector<Tensor> outputs;
  /// What only the backward pass reads, such as attention's log-sum-exp. A caller that wants no
  /// gradient leaves this empty.
  std::vector<Tensor> saved;
};

/// Gradients by the name of their argument, each of that argument's dtype and shape.
using Gradients = std::map<std::string, Tensor>;

/// The caller owns all memory, so that it can plan it, poison it or take it from a framework. Both
/// passes write every element that they are given, and on a GPU neither waits.
struct Operator {
  /// Placeholders for the results with their true sizes, whichever function knows them.
  Results shapes(const Stream& stream, const Arguments& arguments) const {
    return measure ? measure(stream, arguments) : infer(arguments);
  }

  Schema schema;

  /// Gives placeholders for the results. Reads no element, so the arguments may be placeholders.
  std::function<Results(const Arguments&)> infer;
  /// Null unless output 0 has as many rows as some offsets end at, which no shape tells. Then
  /// `infer` gives it none, this reads the number, waiting on a GPU, and `forward` takes an output
  /// of at least that many.
  std::function<Results(const Stream&, const Arguments&)> measure;
  /// Checks what only the elements can tell, such as offsets, and on a GPU waits to read them.
  /// Both passes check them too, but a GPU's error then comes with the next synchronisation.
  std::function<void(const Stream&, const Arguments&)> validate;
  std::function<void(const Stream&, const Arguments&, const Results&)> forward;

  /// The arguments that have a gradient.
  std::vector<std::string> differentiable = {};
  /// Writes those of them that are in `gradients`, given the gradient of output 0. Null if there
  /// are none.
  std::function<void(const Stream&, const Arguments&, const Results&, const Tensor& output_gradient,
                     const Gradients& gradients)>
      backward;

  /// True if it only moves data, and so has no rounding error.
  bool exact = false;
  /// How many of its first arguments a framework's mixed precision may bring to 16 bits.
  int autocast = 0;

  /// What those functions run, for Serra's own graphs and bindings. The second may be null.
  const plan::Routine *forward_plan = nullptr, *backward_plan = nullptr;
};

/// Serra's own, in the order of their names.
SERRA_API std::span<const Operator> operators();
/// Those that `register_operator` has added, oldest first.
SERRA_API std::vector<const Operator*> custom_operators();
/// Throws an ArgumentError that lists the operators if there is none of this name.
SERRA_API const Operator& find_operator(std::string_view name);

} // namespace serra
