// What can be seen of exports for Arm on another machine. `./dev aarch64` runs them.

#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"
#include "tests/tools/command.h"

#include <sstream>

using namespace serra;
using namespace serra::test;

namespace {

/// The longest run of instructions from a label to a branch back to it, with no other between.
std::string longest_inner_loop(const std::string& assembly) {
  std::istringstream lines(assembly);
  std::string longest, label, body;
  for (std::string line; std::getline(lines, line);) {
    body += line + '\n';
    if (line.ends_with(':')) {
      label = line.substr(0, line.size() - 1);
      body.clear();
    } else if (!label.empty() && line.ends_with(label) && body.size() > longest.size()) {
      longest = body;
    }
  }
  return longest;
}

} // namespace

TEST_CASE("on Arm, a product's inner loop multiplies vectors and spills none") {
  const TemporaryDirectory dump;
  const Tensor a = Tensor::placeholder({}, DType::f32, {512, 512});
  set_dump_directory(dump.path());
  Exporter({"aarch64"}).add([&](const Stream& stream) { matmul(stream, a, a); });
  set_dump_directory({});
  std::string loop;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(dump.path()))
    if (file.extension() == ".s")
      loop = longest_inner_loop(read_file(file));
  CHECK_THAT(loop, says("fmla\tv") && !says("[sp") && !says("[x29") && !says("\tst"));
}

TEST_CASE("a CPU runs the code of its own architecture, and refuses another's") {
  const CaseFile input(attention_case());
  const std::string file = input.folder.path() / "file.serra";
  const auto check = [&](const char* targets) {
    REQUIRE(run_serra({"export", input.path, "--target", targets, "-o", file}).status == 0);
    return run_program({beside_test("serra-check-export"), file, "cpu", "f32", input.path});
  };
  CHECK(check("aarch64,x86-64-v2").status == 0);
  const Outcome foreign = check("aarch64");
  CHECK(foreign.status == 2);
  CHECK_THAT(foreign.err, says("exported for aarch64, but not for cpu (x86-64-v"));
}
