// Whether strided tensors share memory.

#include "runtime/lib/layout.h"

#include <algorithm>
#include <functional>

namespace serra {
namespace {

/// The multiples 0, step, ... most * step.
struct Term {
  std::int64_t step;
  std::int64_t most;
};

/// Decides whether a number is a sum of one multiple from each term. That is a knapsack problem,
/// but taking the largest steps first leaves one or two choices a level for the strides of views.
class SumSearch {
public:
  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0)
      return;
    reach_ += step * most;
    const auto place = std::ranges::lower_bound(terms_, step, std::greater(), &Term::step);
    if (place != terms_.end() && place->step == step)
      place->most += most;
    else
      terms_.insert(place, {step, most});
  }

  /// False only if it is certainly not.
  bool may_reach(std::int64_t sum) { return search(0, sum, reach_); }

private:
  bool search(std::size_t level, std::int64_t sum, std::int64_t reach) {
    if (level == terms_.size())
      return sum == 0;
    const auto [step, most] = terms_[level];
    const std::int64_t rest = reach - step * most;
    for (std::int64_t count = std::min(most, sum / step); count >= 0 && sum - count * step <= rest;
         --count)
      if (--budget_ < 0 || search(level + 1, sum - count * step, rest))
        return true;
    return false;
  }

  std::vector<Term> terms_; ///< Largest step first.
  std::int64_t reach_ = 0;
  int budget_ = 100'000;
};

} // namespace

bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || !a.data() || !b.data() || a.numel() == 0 || b.numel() == 0)
    return false;
  const auto a_first = reinterpret_cast<std::intptr_t>(a.data());
  const auto b_first = reinterpret_cast<std::intptr_t>(b.data());
  const std::int64_t b_last = b_first + byte_span(b) - 1;
  if (b_last < a_first || a_first + byte_span(a) <= b_first)
    return false;

  // A shared byte lies some way forward from a's first byte, and some way back from b's last.
  SumSearch search;
  for (const Tensor* tensor : {&a, &b}) {
    const int bytes = size_of(tensor->dtype());
    search.add(1, bytes - 1);
    for (int axis = 0; axis < tensor->rank(); ++axis)
      search.add(tensor->stride(axis) * bytes, tensor->size(axis) - 1);
  }
  return search.may_reach(b_last - a_first);
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous())
    return false;
  // Positions are distinct if each axis steps over all that the finer axes can reach.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    std::int64_t finer_reach = 0;
    for (int other = 0; other < tensor.rank(); ++other)
      if (other != axis && tensor.stride(other) <= tensor.stride(axis))
        finer_reach += tensor.stride(other) * (tensor.size(other) - 1);
    if (tensor.size(axis) > 1 && tensor.stride(axis) <= finer_reach)
      return true;
  }
  return false;
}

} // namespace serra
