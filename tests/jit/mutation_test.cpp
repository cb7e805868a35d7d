// Takes each barrier and each wait out of the attention kernel in turn. That the simulator reports
// every one shows both that it would notice a missing one, and that none is there for nothing.
//
// The changed PTX goes into the disk cache. Only children touch the simulator, so that each reads
// the cache afresh.

#include "jit/lib/cache/disk_cache.h"
#include "serra/serra.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"

#include <regex>

using namespace serra;
using namespace serra::test;

namespace {

/// The simulator's report on attention over a few tiles of keys; empty if it has none.
std::string fault(DType dtype) {
  Stream stream(Device::sim());
  try {
    Tensor x = Tensor::full(stream, dtype, {200, 64}, 0.5);
    jagged_flash_attention_basic(stream, x, x, x, Tensor::from_vector<i64>(stream, {0, 200}), 200);
    stream.synchronize();
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "";
}

} // namespace

TEST_CASE("removing any barrier or wait from attention is caught") {
  DType dtype = GENERATE(DType::bf16, DType::f32);
  TemporaryDirectory folder;
  ScopedVariable variable("SERRA_CACHE_DIR", folder.path().c_str());
  REQUIRE(Child([&] { return fault(dtype).empty(); }).succeeded());
  REQUIRE(folder.files().size() == 1);
  std::string name = folder.files().front().stem();
  jit::Key key{std::stoull(name.substr(0, 16), nullptr, 16),
               std::stoull(name.substr(16), nullptr, 16)};
  jit::DiskCache cache;
  jit::DiskCache::Entry entry = cache.load(key).value();
  std::string& ptx = *std::ranges::find_if(entry, [](const std::string& part) {
    return part.find(".entry") != std::string::npos && part.find('\0') == std::string::npos;
  });

  const std::string whole = ptx;
  const std::regex synchronisation(R"((bar\.sync|cp\.async\.wait_group)\s+\d+;)");
  int removed = 0;
  for (std::sregex_iterator match(whole.begin(), whole.end(), synchronisation), end; match != end;
       ++match) {
    CAPTURE(match->str(), removed);
    ptx = whole.substr(0, match->position()) + whole.substr(match->position() + match->length());
    REQUIRE(cache.store(key, entry));
    CHECK(Child([&] { return fault(dtype).find(".cpp:") != std::string::npos; }).succeeded());
    ++removed;
  }
  CHECK(removed >= 3);
}
