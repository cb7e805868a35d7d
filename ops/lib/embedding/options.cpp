// The names of the embeddings' settings.

#include "serra/ops/embedding_options.h"
#include "support/fail.h"

#include <algorithm>
#include <array>
#include <span>

namespace serra {
namespace {

using namespace std::string_view_literals;

constexpr std::array poolings{"sum"sv, "mean"sv, "none"sv};
constexpr std::array precisions{"fp32"sv, "fp16"sv, "bf16"sv, "int8"sv, "int4"sv};
constexpr std::array optimizers{"sgd"sv, "adagrad"sv, "rowwise_adagrad"sv, "adam"sv,
                                "partial_rowwise_adam"sv};
constexpr std::array decay_modes{"none"sv, "l2"sv, "decoupled"sv};
constexpr std::array bounds_modes{"fatal"sv,     "warning"sv,    "ignore"sv,  "none"sv,
                                  "v2_ignore"sv, "v2_warning"sv, "v2_fatal"sv};
constexpr std::array locations{"device"sv, "managed"sv, "managed_caching"sv, "host"sv};

struct Choices {
  std::string_view what;
  std::span<const std::string_view> names;
  bool numbered = false;
  /// FBGEMM has these, and Serra does not.
  std::vector<std::string_view> refused = {};

  template <class Enum>
  Enum parse(std::string_view text) const {
    std::string lower(text);
    std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
    for (std::size_t number = 0; number < names.size(); ++number)
      if (lower == names[number] || (numbered && lower == std::to_string(number)))
        return static_cast<Enum>(number);
    const bool known = std::ranges::count(refused, lower) > 0;
    fail("the {} '{}' is {}; use {}{}", what, text, known ? "not supported" : "unknown",
         fmt::join(names, ", "), numbered ? fmt::format(", or 0 to {}", names.size() - 1) : "");
  }
};

std::string_view name_of(auto choice, std::span<const std::string_view> names) {
  const auto number = static_cast<std::size_t>(choice);
  if (number >= names.size())
    fail("{} is not the number of any of {}", number, fmt::join(names, ", "));
  return names[number];
}

} // namespace

Pooling parse_pooling(std::string_view text) {
  return Choices{"pooling", poolings, true}.parse<Pooling>(text);
}
TablePrecision parse_table_precision(std::string_view text) {
  const Choices choices{"precision", precisions, false, {"fp8", "nfp8", "int2", "mx4"}};
  return choices.parse<TablePrecision>(text);
}
TableOptimizer parse_table_optimizer(std::string_view text) {
  return Choices{"optimizer", optimizers}.parse<TableOptimizer>(text);
}
DecayMode parse_decay_mode(std::string_view text) {
  return Choices{"decay mode", decay_modes, true}.parse<DecayMode>(text);
}
BoundsMode parse_bounds_mode(std::string_view text) {
  return Choices{"bounds mode", bounds_modes, true}.parse<BoundsMode>(text);
}
TableLocation parse_table_location(std::string_view text) {
  return Choices{"location", locations, true, {"mtia", "4"}}.parse<TableLocation>(text);
}

std::string_view to_string(Pooling pooling) {
  return name_of(pooling, poolings);
}
std::string_view to_string(TablePrecision precision) {
  return name_of(precision, precisions);
}
std::string_view to_string(TableOptimizer optimizer) {
  return name_of(optimizer, optimizers);
}
std::string_view to_string(DecayMode mode) {
  return name_of(mode, decay_modes);
}
std::string_view to_string(BoundsMode mode) {
  return name_of(mode, bounds_modes);
}
std::string_view to_string(TableLocation location) {
  return name_of(location, locations);
}

} // namespace serra
