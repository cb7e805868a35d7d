#include "tests/tools/command.h"
#include "tools/serra/json.h"

namespace serra::test {
namespace {

Outcome run(const TensorFile& file, Device device, std::vector<std::string> options = {}) {
  const CaseFile input(file);
  options.insert(options.begin(), {"run", input.path, "--device", to_string(device)});
  return run_serra(options);
}

std::string refusal(const Outcome& outcome) {
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  return outcome.err;
}

} // namespace

DEVICE_TEST_CASE("a second process compiles nothing, and a damaged cache is mended", "[run]") {
  const TemporaryDirectory cache;
  const ScopedVariable variable("SERRA_CACHE_DIR", cache.path().c_str());
  const auto report = [&] {
    const Outcome outcome = run(attention_case(), device, {"--check", "--json", "--repeat", "2"});
    CAPTURE(outcome.err);
    REQUIRE(outcome.status == 0);
    return cli::Json::parse(outcome.out);
  };
  const cli::Json first = report();
  CHECK(first.at("compiled") > 0);
  CHECK(first.at("compile_ms") > 0);
  CHECK(first.at("median_ms") >= 0);
  CHECK(report().at("compiled") == 0);
  for (const auto& file : cache.files())
    std::filesystem::resize_file(file, file_size(file) / 2);
  CHECK(report().at("compiled") == first.at("compiled"));
}

DEVICE_TEST_CASE("options change the dtype and scalars, and results are written", "[run]") {
  const TemporaryDirectory folder;
  const std::string path = folder.path() / "out";
  const Outcome outcome =
      run(attention_case(), device, {"--dtype", "bf16", "--set", "use_mask=true", "-o", path});
  REQUIRE(outcome.status == 0);
  const TensorFile written = load_safetensors(path);
  CHECK(written.tensors.size() == 1);
  CHECK(written.tensors.at("out.0").dtype() == DType::bf16);
  CHECK(download(written.tensors.at("out.0")) == Values{1, 0.75});
}

DEVICE_TEST_CASE("bad offsets are bad input on every device", "[run]") {
  TensorFile file = attention_case();
  file.tensors["in.offsets"] = upload({}, DType::i32, {0, 2, 1});
  CHECK_THAT(refusal(run(file, device)), says("offsets[1] is 2 and offsets[2] is 1"));
}

SIM_TEST_CASE("a dump holds the PTX of the chosen architecture, cached or not", "[run]") {
  const CaseFile input(attention_case());
  const std::string arch = device.index() == 0 ? "sm_80" : "sm_90a";
  for (int pass = 0; pass < 2; ++pass) {
    const TemporaryDirectory folder;
    const std::string dump = folder.path() / "new/folder";
    REQUIRE(
        run_serra({"run", input.path, "--device", "sim", "--arch", arch, "--dump", dump}).status ==
        0);
    std::string ptx;
    for (const auto& file : folder.files())
      ptx += file.extension() == ".ptx" ? read_file(file) : "";
    CHECK_THAT(ptx, says(".target " + arch));
  }
}

TEST_CASE("a mismatch exits 1 and names the position", "[run]") {
  TensorFile file = attention_case();
  file.tensors["out.0"] = upload({}, DType::f32, {2, 1}, {1, 1.5});
  CHECK(run(file, {}).status == 0);
  const Outcome outcome = run(file, {}, {"--check"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, says("out.0 does not match: [1, 0] is 1, but should be 1.5"));
}

TEST_CASE("a bad case exits 2 with its cause", "[run]") {
  const auto with = [](auto change, const std::vector<std::string>& options = {}) {
    TensorFile file = attention_case();
    change(file.tensors, file.metadata);
    return refusal(run(file, {}, options));
  };
  CHECK_THAT(with([](auto&, auto& keys) { keys.erase("op"); }), says("has no 'op'"));
  CHECK_THAT(with([](auto&, auto& keys) { keys["op"] = "conv"; }), says("no operator 'conv'"));
  CHECK_THAT(with([](auto&, auto& keys) { keys["max_seq_len"] = "4x"; }), says("but is '4x'"));
  CHECK_THAT(with([](auto& all, auto&) { all.erase("in.offsets"); }), says("offsets is missing"));
  CHECK_THAT(with([](auto& all, auto&) { all["in.w"] = all["out.0"]; }), says("no parameter 'w'"));
  CHECK_THAT(with([](auto& all, auto&) { all["in.v_weights"] = upload({}, DType::f32, {1}); }),
             says("[1]"));
  CHECK_THAT(with([](auto& all, auto&) { all.erase("out.0"); }, {"--check"}), says("no out.0"));
  CHECK_THAT(with([](auto& all, auto&) { all["out.1"] = all["out.0"]; }, {"--check"}),
             says("expects out.1"));
  const auto inexact = [](auto& all, auto&) {
    all["in.v_weights"] = upload({}, DType::f32, {2, 1}, {0.1, 6});
  };
  CHECK_THAT(with(inexact, {"--check", "--dtype", "f16"}), says("f16 rounds"));
}

TEST_CASE("bad options exit 2 with their cause", "[run]") {
  const CaseFile input(attention_case());
  const auto with = [&](const std::string& option, const std::string& value) {
    return refusal(run_serra({"run", input.path, option, value}));
  };
  CHECK_THAT(refusal(run_serra({})), says("a subcommand is needed"));
  CHECK_THAT(refusal(run_serra({"run"})), says("case is required"));
  CHECK_THAT(refusal(run_serra({"run", "absent"})), says("absent: No such file"));
  CHECK_THAT(with("--device", "tpu"), says("'tpu' is not a device"));
  CHECK_THAT(with("--device", "cuda:63"), says("cannot use cuda:63"));
  CHECK_THAT(with("--arch", "sm_70"), says("sm_70"));
  CHECK_THAT(with("--repeat", "0"), says("--repeat"));
  CHECK_THAT(with("--set", "use_mask"), says("NAME=VALUE"));
  CHECK_THAT(with("-o", input.path + "/out"), says("cannot write"));
  CHECK_THAT(with("--dump", input.path + "/dump"), says("cannot dump into"));
}

} // namespace serra::test
