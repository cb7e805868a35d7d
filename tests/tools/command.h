// Runs the `serra` program as a user would.
#pragma once

#include "serra/runtime/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

namespace serra::test {

inline Outcome run_serra(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), beside_test("serra"));
  return run_program(arguments);
}

/// A case on disk, under a name that a shell would mangle.
struct CaseFile {
  explicit CaseFile(const TensorFile& file) { save_safetensors(path, file); }

  TemporaryDirectory folder;
  std::string path = folder.path() / "a $case; 'b'.safetensors";
};

/// Attention with equal weights on values 2 and 6 and a bound of 4, which gives 1 and 1.
inline TensorFile attention_case() {
  return {{{"in.q_weights", upload({}, DType::f32, {2, 1}, {0, 0})},
           {"in.k_weights", upload({}, DType::f32, {2, 1}, {0, 0})},
           {"in.v_weights", upload({}, DType::f32, {2, 1}, {2, 6})},
           {"in.offsets", offsets_of({}, {2})},
           {"out.0", upload({}, DType::f32, {2, 1}, {1, 1})}},
          {{"op", "sll_jagged_flash_attention_basic"}, {"max_seq_len", "4"}, {"source", "a test"}}};
}

} // namespace serra::test
