// The reader of PTX that dresses a kernel as CUDA C++ for NVRTC.

#include "jit/lib/nvrtc/wrapper.h"

#include "serra/runtime/error.h"
#include "tests/fuzz/parsers/target.h"

namespace serra::fuzz {
namespace {

/// Whether this is a C++ string literal, and nothing after it.
bool is_one_literal(std::string_view text) {
  std::size_t at = 1;
  for (; at < text.size() && text[at] != '"'; at += text[at] == '\\' ? 2 : 1)
    if (text[at] == '\0' || text[at] == '\r')
      return false;
  return at + 1 == text.size();
}

} // namespace

bool accepts(std::string_view bytes) try {
  const jit::Wrapper wrapper(jit::PtxModule::parse(bytes));
  for (std::string_view source = wrapper.source; !source.empty();)
    if (const std::string_view line = jit::take_line(source); line.starts_with("#line"))
      expect(is_one_literal(line.substr(line.find('"'))), "a file's name stays in its quotes");
    else if (line.starts_with('"'))
      expect(is_one_literal(line), "a line of PTX stays in its quotes");
  // The input stands in for NVRTC's answer as well.
  wrapper.restore_file_names(bytes);
  return true;
} catch (const InternalError&) {
  return false;
}

/// The calibration kernels that have LLVM's form, and a small one with every part.
std::vector<std::string> seeds() {
  std::vector<std::string> all = fixtures("runtime/sim/calibration", ".ptx");
  std::erase_if(all, [](const std::string& ptx) { return ptx.size() > 8192 || !accepts(ptx); });
  all.emplace_back(R"(.version 8.0
.extern .func (.param .b32 r) vprintf(.param .b64 a);
.extern .shared .align 16 .b8 s[];
.global .b8 text[2] = {37, 0}; /* a */ // b
.visible .entry k(.param .u64 .ptr k_param_0, .param .f32 k_param_1)
.reqntid 32, 2, 1 .minnctapersm 2 .maxnreg 64 {
  .loc 1 2 3, function_name f
  { .pragma "nounroll"; }
  .loc 2 4 5
}
.file 1 "../a\"b\\.cpp"
.file 2 "/c??/.cpp"
.section .debug_str { .b8 0 }
)");
  return all;
}

} // namespace serra::fuzz
