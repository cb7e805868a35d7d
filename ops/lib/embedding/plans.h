// The plans of embedding tables. The tables' host code keeps their state, and calls these.
#pragma once

#include "ops/lib/core/planner.h"
#include "ops/lib/embedding/layout.h"

namespace serra::ops::embedding {

/// Some tables and a batch of lookups into them, as a plan sees them.
struct BatchArrays {
  /// From the parameters that `Batch::run` passes first.
  static BatchArrays of(const Planner& p);

  /// Requires that the batch's dtypes and sizes fit the tables, and gives the output's shape.
  Sizes declare(Planner& p) const;
  void look_up(Planner& p, const Array& out, const Expr& is_packed = false) const;

  Expr size() const { return indices.size(0); }
  Expr features() const { return layout.size(0); }
  /// Of one feature.
  Expr most_bags() const;
  /// The lists that kernels take.
  plan::Argument tables() const;
  plan::Argument cache() const { return list({cached_rows, tags, homes}); }
  plan::Argument bags() const { return list({indices, offsets, layout, starts}); }
  /// How many columns a kernel takes at a time.
  Expr tile_width() const;
  /// What the kernels may take every width to be a multiple of. Only a GPU gains from knowing.
  Expr alignment() const;
  /// How many bags one program takes, and the grid of such programs.
  static Expr bags_per_program() { return select(is_cpu(), 32, 1); }
  Exprs grid() const { return {ceil_div(most_bags(), bags_per_program()), features()}; }

  Array weights, layout, indices, offsets, per_sample_weights;
  Expr pooling, bits, total_width, max_width, width_factor;
  Array cached_rows, tags, homes;
  /// For a variable batch: each feature's first bag and first element of the output, the most bags
  /// of a feature, all bags, and all elements.
  Array starts;
  Expr is_variable = false, variable_bags, all_bags, elements;
  /// What a GPU's bounds check found. With a violation in it, launches write nothing.
  Array summary;
};

/// A row is a warp's work on a GPU.
inline const plan::Options one_warp{.warps = 1};

/// Its parameters are those of a batch, and then `own`.
const Routine& define_for_batch(const std::string& name, const std::vector<std::string>& own,
                                const std::function<void(Planner&, const BatchArrays&)>& body);

/// Stops a bad batch: with an error on the CPU, and on a GPU through the error word and `summary`,
/// which it fills. Indices may follow the last bag only with `allows_spare`.
void require_bounds(Planner& p, const BatchArrays& batch, const Expr& allows_spare,
                    const Array& summary);
/// Zeroes a vector, unless there is a summary with a violation.
void set_to_zero(Planner& p, const Array& vector, const Array& summary = {});

// Of a batch. The comments give the arguments after the batch's own.

/// (output dtype, whether quantised rows are packed): the output.
extern const Routine& lookup_plan;
/// (gradient, its limit or None): that of the per-sample weights, if it is wanted.
extern const Routine& weights_gradient_plan;
/// (gradient, state, counters, rows of all tables, optimizer, learning rate, eps, stochastic
/// rounding, seed, second state, 1 - beta1, 1 - beta2, weight decay, its mode, and the gradient's
/// and the norm's limits or None).
extern const Routine& update_plan;
/// Zeroes the tables, unless the batch was refused.
extern const Routine& clear_plan;
/// (stamps, counters, stochastic rounding, seed), and for the first, the counter of prefetches.
extern const Routine &fill_cache_plan, &flush_cache_plan;
/// (whether indices may be spare): on a GPU, the summary.
extern const Routine& require_bounds_plan;
/// (where to put the summary, or None).
extern const Routine& repair_bounds_plan;

} // namespace serra::ops::embedding
