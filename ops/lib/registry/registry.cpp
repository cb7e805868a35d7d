// The table of operators. An entry only passes named arguments on to the typed functions.

#include "serra/ops/registry.h"

#include "ops/lib/registry/entry.h"
#include "runtime/lib/fail.h"
#include "serra/ops/attention.h"
#include "serra/runtime/jagged.h"

namespace serra {
namespace {

Results shaped_like(const Tensor& tensor) {
  return {{Tensor::placeholder(tensor.device(), tensor.dtype(), tensor.shape())}};
}

void validate_jagged(const Stream& stream, const Arguments& in, std::string_view values,
                     std::string_view offsets) {
  validate_offsets(stream, JaggedTensor{in.tensor(values), in.tensor(offsets)}, offsets);
}

Operator attention_operator() {
  return {
      .schema = Schema("sll_jagged_flash_attention_basic(Tensor q_weights, Tensor k_weights, "
                       "Tensor v_weights, Tensor offsets, int max_seq_len, bool use_mask=False, "
                       "bool allow_tf32=True) -> Tensor"),
      .infer = [](const Arguments& in) { return shaped_like(in.tensor("q_weights")); },
      .validate = [](const Stream& stream,
                     const Arguments& in) { validate_jagged(stream, in, "q_weights", "offsets"); },
      .forward =
          [](const Stream& stream, const Arguments& in, const Results& out) {
            jagged_flash_attention_basic_into(stream, out.outputs.at(0), in.tensor("q_weights"),
                                              in.tensor("k_weights"), in.tensor("v_weights"),
                                              in.tensor("offsets"), in.integer("max_seq_len"),
                                              in.boolean("use_mask"), in.boolean("allow_tf32"));
          },
  };
}

std::vector<Operator> all_entries() {
  std::vector<Operator> entries = ops::jagged_entries();
  entries.push_back(attention_operator());
  return entries;
}

} // namespace

std::span<const Operator> operators() {
  // Never destroyed, so that the destructors of globals may still call operators.
  static const auto& table = *new std::vector(all_entries());
  return table;
}

const Operator& find_operator(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Operator& entry : operators()) {
    if (entry.schema.name() == name)
      return entry;
    names.push_back(entry.schema.name());
  }
  fail("there is no operator '{}'; there are {}", name, fmt::join(names, ", "));
}

} // namespace serra
