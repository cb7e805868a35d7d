#include "jit/lib/parameter_table.h"

#include "serra/dsl/math.h"
#include "serra/jit/kernel.h"

namespace serra::jit {
namespace {

constexpr i64 words_per_launch = 256;
constexpr LaunchOptions one_warp{.warps = 1};

/// Takes the words, and then where they go.
const Kernel& writer() {
  static const auto* kernel = [] {
    std::vector<Parameter> parameters(words_per_launch, {Parameter::Kind::scalar, DType::i64});
    parameters.push_back({Parameter::Kind::pointer, DType::i64});
    return new Kernel("write_parameters", parameters, [](const std::vector<TracedArgument>& in) {
      for (int i = 0; i < words_per_launch; ++i)
        store(std::get<Pointer>(in.back()) + i, std::get<Tile>(in[i]));
    });
  }();
  return *kernel;
}

std::vector<LaunchArgument> arguments(std::span<const std::uint64_t> words, const Tensor& part) {
  std::vector<LaunchArgument> all(words_per_launch, 0);
  std::copy_n(words.begin(), std::min(std::ssize(words), words_per_launch), all.begin());
  all.emplace_back(part);
  return all;
}

} // namespace

Tensor write_table(const Stream& stream, std::span<const std::uint64_t> words) {
  i64 launches = ceil_div(words.size(), words_per_launch);
  Tensor table = Tensor::empty(stream, DType::i64, {launches, words_per_launch});
  for (i64 i = 0; i < launches; ++i)
    writer().launch_with(stream, 1, one_warp,
                         arguments(words.subspan(i * words_per_launch), table.select(0, i)));
  return table;
}

void precompile_table_writer(Device device) {
  Tensor part = Tensor::placeholder(device, DType::i64, {words_per_launch});
  writer().precompile_with(device, one_warp, arguments({}, part));
}

} // namespace serra::jit
