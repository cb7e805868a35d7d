// One batch of lookups into some tables, as the host passes it to their plans.
#pragma once

#include "ops/lib/embedding/plans.h"
#include "serra/ops/embedding.h"

namespace serra::ops::embedding {

using Tensors = std::vector<Tensor>;
using Mode = plan::Call::Mode;

inline constexpr std::string_view call_name = "embedding";

/// What a plan must know of some tables.
struct Lookup {
  Tensor weights, layout;
  Tensors cache;
  Pooling pooling = Pooling::sum;
  int bits = 32;
  DType output = DType::f32;
  i64 total_width = 0; ///< Of a row of the output.
  i64 max_width = 0;
  i64 common_factor = 1; ///< Of the widths.
  /// Of each feature. Only a variable batch needs them.
  std::vector<i64> widths;
  /// Whether quantised rows are in `RowLayout::lookup`.
  bool is_packed = false;
};

class Batch {
public:
  /// Checks the sizes of a variable batch. Its arguments must outlive it.
  Batch(std::string_view name, const Stream& stream, const Lookup& lookup, const Bags& bags);

  /// Checks the arguments of a plan, and gives placeholders for its new results.
  void validate(const Routine& plan, plan::Values own, plan::Values given = {},
                std::span<Tensor> made = {}, Mode mode = Mode::validate);
  /// For a variable batch, the first call also queues the launch that writes its starts.
  void run(const Routine& plan, plan::Values own, plan::Values given = {},
           std::span<Tensor> made = {});

  /// Stops a bad batch, so that no later plan writes anything.
  void require_bounds(bool allows_spare) {
    run(require_bounds_plan, {allows_spare}, {}, {&summary_, 1});
  }
  /// Updates the rows that it names, of tables with `rows` in all. The number of the step is in
  /// `counters`, not in `settings`.
  void update(const Tensor& gradient, const Tensor& state, const Tensor& counters, i64 rows,
              const RowUpdate& settings);
  void weights_gradient(const Tensor& gradient, const Tensor& out, const UpdateOptions& options);

  const Stream& stream;
  const Bags& bags;
  /// Set by `validate`. If false its plans are only precompiled, and the tables' state must stay.
  bool is_real = false;

private:
  bool call(const Routine& plan, plan::Values own, plan::Values given, std::span<Tensor> made,
            Mode mode);

  std::string_view name_;
  const Lookup& lookup_;
  std::optional<i64> most_bags_;
  std::vector<i64> starts_;
  Tensor uploaded_starts_, summary_;
};

/// Passes host numbers as a kernel's arguments, since a copy to a GPU would wait for the stream.
Tensor upload(const Stream& stream, const std::vector<i64>& numbers);

} // namespace serra::ops::embedding
