// The entries of the operators on images.

#include "ops/lib/operators.h"
#include "ops/lib/registry/entry.h"

namespace serra::ops {
namespace {

void group_norm_forward(Call& call, const Arguments& in) {
  group_norm(call, in.tensor("x"), in.integer("num_groups"),
             {in.tensor("gamma"), in.tensor("beta"), in.real("eps"), in.boolean("swish")});
}

} // namespace

std::vector<Operator> dense_entries() {
  return {entry<group_norm_forward>("group_norm(Tensor x, int num_groups, Tensor? gamma=None, "
                                    "Tensor? beta=None, float eps=1e-05, bool swish=False) "
                                    "-> Tensor")};
}

} // namespace serra::ops
