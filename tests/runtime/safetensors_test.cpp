#include "runtime/lib/draft.h"
#include "serra/runtime/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

namespace serra::test {
namespace {

std::string file_of(const std::string& header, const std::string& data = "") {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

TensorFile load(const std::string& bytes) {
  const TemporaryDirectory folder;
  write_file(folder.path() / "case", bytes);
  return load_safetensors(folder.path() / "case");
}

} // namespace

TEST_CASE("a file written to the format's description is read", "[safetensors]") {
  const TensorFile file = load(file_of(
      R"({"a":{"dtype":"I16","shape":[1,2],"data_offsets":[0,4]},"__metadata__":{"k":"v"}})",
      "\x01\x01\xff\xff"));
  CHECK(file.metadata.at("k") == "v");
  CHECK(file.tensors.at("a").shape() == Dims{1, 2});
  CHECK(download(file.tensors.at("a")) == Values{257, -1});
}

DEVICE_TEST_CASE("tensors of any strides and names survive a file", "[safetensors]") {
  const TemporaryDirectory folder;
  TensorFile file;
  file.tensors["a \"b\"\n"] = upload(stream, DType::bf16, {2, 3}, iota(6)).transpose(0, 1);
  file.tensors["empty"] = Tensor::empty(stream, DType::i64, {0, 4});
  file.tensors["flag"] = Tensor::full(stream, DType::boolean, {}, 1);
  file.metadata["op"] = "\\é";
  save_safetensors(folder.path() / "case", file);

  const TensorFile loaded = load_safetensors(folder.path() / "case");
  CHECK(loaded.metadata == file.metadata);
  REQUIRE(loaded.tensors.size() == 3);
  for (const auto& [name, tensor] : file.tensors) {
    CHECK(loaded.tensors.at(name).dtype() == tensor.dtype());
    CHECK(loaded.tensors.at(name).shape() == tensor.shape());
    CHECK(download(loaded.tensors.at(name)) == download(tensor));
  }
}

TEST_CASE("tensors that Serra cannot hold are kept, and refused when asked for", "[safetensors]") {
  const TemporaryDirectory folder;
  save_safetensors(
      folder.path() / "again",
      load(file_of(R"({"a":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[0,1]},)"
                   R"("b":{"dtype":"I8","shape":[1],"data_offsets":[1,2]},)"
                   R"("c":{"dtype":"C64","shape":[],"data_offsets":[2,10]},)"
                   R"("d":{"dtype":"I8","shape":[1,1,1,1,1,1,1,1,1],"data_offsets":[10,11]}})",
                   "a\x07"
                   "12345678d")));
  // The widest are first, so that each is aligned.
  CHECK(read_file(folder.path() / "again")
            .ends_with("12345678a\x07"
                       "d"));
  const TensorFile file = load_safetensors(folder.path() / "again");
  CHECK(download(*file.find("b")) == Values{7});
  CHECK(file.find("e") == nullptr);
  CHECK_THROWS_WITH(file.find("a"), says("'a' is F8_E8M0"));
  CHECK_THROWS_WITH(file.find("c"), says("'c' is C64"));
  CHECK_THROWS_WITH(file.find("d"), says("'d' has 9 axes"));
}

TEST_CASE("a save leaves alone the file that another is writing", "[safetensors]") {
  const TemporaryDirectory folder;
  Draft unfinished(folder.path() / "first");
  unfinished.write(std::array<std::string_view, 1>{"whole"});
  save_safetensors(folder.path() / "second", {});
  unfinished.commit(Flush::no);
  CHECK(read_file(folder.path() / "first") == "whole");
}

TEST_CASE("a damaged file is refused with its cause", "[safetensors]") {
  const auto with = [](const std::string& entry, std::size_t bytes) {
    return load(file_of(R"({"a":{)" + entry + "}}", std::string(bytes, 'x')));
  };
  const std::string good = R"("dtype":"F32","shape":[2],"data_offsets":[0,8])";
  CHECK_THROWS_WITH(load_safetensors("no/such/file"), says("no/such/file: No such file"));
  CHECK_THROWS_WITH(load_safetensors("."), says("not a regular file"));
  CHECK_THROWS_WITH(load(""), says("only 0 bytes"));
  CHECK_THROWS_WITH(load("some other kind of file"), says("not a safetensors file"));
  CHECK_THROWS_WITH(load("12345678{}"), says("passes the limit of 100000000"));
  CHECK_THROWS_WITH(load(file_of("{   }").substr(0, 10)), says("truncated"));
  CHECK_THROWS_WITH(load(file_of("{oops}")), says("not JSON"));
  CHECK_THROWS_WITH(load(file_of(R"({"__metadata__":{"n":1}})")), says("names to strings"));
  CHECK_THROWS_WITH(with(good, 7), says("take 8 bytes, but only 7"));
  CHECK_THROWS_WITH(with(good, 9), says("1 stray bytes"));
  CHECK_THROWS_WITH(with(good + R"(},"a":{)" + good, 8), says("twice"));
  CHECK_THROWS_WITH(with(good + R"(},"b":{)" + good, 8), says("the one before it ends at 8"));
  CHECK_THROWS_WITH(with(R"("dtype":"F64","shape":[1],"data_offsets":[8,0])", 0),
                    says("tensor 'a': its data_offsets are [8, 0]"));
  CHECK_THROWS_WITH(with(R"("dtype":"F32","shape":[-2])", 0), says("non-negative integers"));
  CHECK_THROWS_WITH(with(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])", 8),
                    says("f32[3] takes 12 bytes"));
  CHECK_THROWS_WITH(with(R"("shape":[[[[1]]]])", 0), says("nested too deeply"));
}

TEST_CASE("a header may name a great many tensors", "[safetensors]") {
  constexpr std::size_t count = 50'000;
  std::string header = "{";
  for (std::size_t name = 0; name < count; ++name)
    header += fmt::format(R"("{}":{{"dtype":"I8","shape":[0],"data_offsets":[0,0]}},)", name);
  header.back() = '}';
  CHECK(load(file_of(header)).tensors.size() == count);
}

TEST_CASE("a failed save leaves the old file", "[safetensors]") {
  const TemporaryDirectory folder;
  const auto path = folder.path() / "case";
  write_file(path, "old");
  CHECK_THROWS_WITH(save_safetensors(path, {{{"a", Tensor()}}}), says("'a' is undefined"));
  CHECK_THROWS_WITH(save_safetensors(path, {{}, {{"k", "\xff"}}}), says("UTF-8"));
  CHECK_THROWS_WITH(save_safetensors(folder.path() / "no/case", {}), says("No such file"));
  CHECK(read_file(path) == "old");
  CHECK(folder.files().size() == 1);
}

} // namespace serra::test
