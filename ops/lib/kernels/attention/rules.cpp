// The library's attention operators as rules. FBGEMM's are, for queries i and keys j:
//
//     basic:    C[i, j] = 0 if use_mask and j < i, else 1
//     biased:   f(S)[i, j] = S[i, j] + bias[b, j, i]

#include "ops/lib/kernels/attention/program.h"

namespace serra::ops {
namespace {

/// Never destroyed, so that the destructors of globals may still call operators.
const SharedKernels& immortal(const AttentionRule& rule, Convention convention) {
  return *new SharedKernels(std::make_shared<AttentionKernels>(rule, convention));
}

} // namespace

const SharedKernels& textbook_attention_kernels() {
  static const auto& kernels = immortal({.name = "jagged_attention"}, Convention::textbook);
  return kernels;
}

const SharedKernels& basic_attention_kernels(bool use_mask) {
  constexpr const char* name = "jagged_flash_attention_basic";
  static const auto& plain = immortal({.name = name}, Convention::fbgemm);
  static const auto& masked =
      immortal({.name = name, .keep = [](const ScoreSite& at) { return at.distance <= 0; }},
               Convention::fbgemm);
  return use_mask ? masked : plain;
}

const SharedKernels& biased_attention_kernels() {
  auto add_bias = [](const Tile& score, const ScoreSite& at) {
    return score + at.entries(at.tensors[0][at.segment].transpose());
  };
  static const auto& kernels =
      immortal({.name = "jagged_dense_flash_attention",
                .logit = add_bias,
                .derivative = [](const Tile&, const ScoreSite&) { return 1; },
                .tensors = 1},
               Convention::fbgemm);
  return kernels;
}

} // namespace serra::ops
