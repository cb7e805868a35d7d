// Takes each barrier and each wait out of a kernel in turn, to show that the simulator would notice
// if the compiler missed one.
//
// The changed PTX goes into the disk cache. Only children touch the simulator, so that each reads
// the cache afresh.

#include "jit/lib/cache/disk_cache.h"
#include "serra/serra.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"

#include <algorithm>

using namespace serra;
using namespace serra::test;

namespace {

/// Whether the simulator reports a fault, with its C++ line, in what `work` launches.
bool faults(const std::function<void(const Stream&)>& work, int index) {
  auto attempt = [&] {
    try {
      work(Device::sim(index));
      Device::sim(index).synchronize();
    } catch (const DeviceError& error) {
      return std::string_view(error.what()).find(".cpp:") != std::string_view::npos;
    }
    return false;
  };
  return Child(attempt).succeeded();
}

/// How each instruction starts, and a word for it.
using Kinds = std::vector<std::pair<const char*, const char*>>;
const Kinds barriers_and_waits{{"bar.sync", "barrier"},
                               {"cp.async.wait", "wait"},
                               {"fence.proxy", "fence"},
                               {"wgmma.wait", "product"}};

/// The barriers and waits of the one kernel that `work` launches, in order. Those whose removal
/// goes unreported are in brackets.
std::string removals(const std::function<void(const Stream&)>& work, int index = 0,
                     const Kinds& kinds = barriers_and_waits) {
  TemporaryDirectory folder;
  ScopedVariable variable("SERRA_CACHE_DIR", folder.path().c_str());
  REQUIRE_FALSE(faults(work, index));
  // Attention also compiles a kernel of one warp, for short segments.
  auto files = folder.files();
  std::erase_if(files, [](const auto& file) {
    return read_file(file).find(".maxntid 32") != std::string::npos;
  });
  REQUIRE(files.size() == 1);
  std::string name = files.front().stem();
  jit::Key key{std::stoull(name.substr(0, 16), nullptr, 16),
               std::stoull(name.substr(16), nullptr, 16)};
  jit::DiskCache cache;
  jit::DiskCache::Entry entry = cache.load(key).value();
  std::string& ptx = *std::ranges::find_if(entry, [](const std::string& part) {
    return part.find(".entry") != std::string::npos && part.find('\0') == std::string::npos;
  });

  const std::string whole = ptx;
  std::string found;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (auto [instruction, kind] : kinds) {
      if (!std::string_view(whole).substr(at).starts_with(instruction))
        continue;
      ptx = whole.substr(0, at) + whole.substr(whole.find(';', at) + 1);
      REQUIRE(cache.store(key, entry));
      found += faults(work, index) ? std::string(kind) + " " : "[" + std::string(kind) + "] ";
    }
  }
  return found;
}

} // namespace

TEST_CASE("removing any barrier or wait that attention needs is caught") {
  DType dtype = GENERATE(DType::bf16, DType::f32);
  // Some programs take several trips over the keys, and those whose rows are all clipped take none.
  auto attend = [&](const Stream& stream) {
    Tensor x = Tensor::full(stream, dtype, {500, 64}, 0.5);
    Tensor offsets = Tensor::from_vector<i64>(stream, {0, 100, 500});
    jagged_flash_attention_basic(stream, x, x, x, offsets, 200);
  };
  // The barrier after the loop guards the reuse of the queries' buffer for the result. Each warp
  // happens to overwrite only the rows that it read itself, which the analysis does not see.
  // The first four are those of the check of the offsets, whose loop takes a single trip here.
  CHECK(removals(attend) == "barrier [barrier] [barrier] barrier "
                            "wait barrier wait [barrier] barrier ");
}

TEST_CASE("removing any barrier or wait from a matmul is caught") {
  auto multiply = [](const Stream& stream) {
    Tensor x = Tensor::full(stream, DType::f16, {256, 256}, 0.5);
    matmul(stream, x, x);
  };
  // The whole tiles have one loop, and the rest another.
  CHECK(removals(multiply) == "wait barrier wait barrier wait barrier barrier ");
  set_warp_specialization(false);
  CHECK(removals(multiply, /*sm_90a*/ 1) ==
        "wait fence barrier product wait fence barrier product wait barrier barrier ");
  set_warp_specialization(true);
  // Each block takes one program, so its channel of programs never fills.
  CHECK(removals(multiply, 1,
                 {{"mbarrier.try_wait", "stage"},
                  {"fence.proxy.tensormap", "map"},
                  {"wgmma.wait", "product"}}) ==
        "stage stage stage product product [stage] stage map stage map stage ");
}
