#include "jit/lib/export/selection.h"

#include "support/fail.h"

#include <algorithm>
#include <bit>
#include <set>

namespace serra::jit {
namespace {

using Kind = Parameter::Kind;

/// The bits of a tensor's word that say what may be assumed, rather than what it is.
const std::uint64_t assumptions = TensorClass{{}, 0, true, true, 0xff, 0xff}.packed();

/// The words of the options, and then those of each argument. Empty if the key has another form.
std::vector<KeyWords> split(std::span<const Parameter> parameters, KeyWords key) {
  std::vector<KeyWords> parts;
  const auto take = [&](std::size_t count) {
    if (count > key.size())
      return false;
    parts.push_back(key.first(count));
    key = key.subspan(count);
    return true;
  };
  bool whole = take(1);
  for (const auto& [kind, dtype] : parameters)
    if (kind == Kind::dense_list)
      whole = whole && !key.empty() && key[0] < key.size() && take(key[0] + 1);
    else
      whole = whole && take(kind == Kind::scalar                             ? 0
                            : kind == Kind::constant || kind == Kind::jagged ? 2
                                                                             : 1);
  return whole && key.empty() ? parts : std::vector<KeyWords>();
}

bool allows_tf32(std::uint64_t options) {
  return options >> 16 & 1;
}

/// How a launch's key compares with a variant's.
struct Comparison {
  Comparison(std::span<const Parameter> parameters, KeyWords launch_key,
             const ExportedVariant& exported, Device device)
      : launch(split(parameters, launch_key)), variant(split(parameters, exported.key)) {
    for (std::size_t part = 0; part < launch.size(); ++part) {
      // Operators choose warps and stages by the architecture, and those change only the speed.
      if (part == 0 && exported.target->is_gpu() && !exported.target->suits(device) &&
          allows_tf32(launch[0][0]) == allows_tf32(variant[0][0])) {
        unused += launch[0][0] != variant[0][0];
        continue;
      }
      const bool is_tensor = part > 0 && parameters[part - 1].kind != Kind::constant;
      const std::size_t first = is_tensor && parameters[part - 1].kind == Kind::dense_list;
      bool fits = launch[part].size() == variant[part].size();
      for (std::size_t i = first; fits && i < launch[part].size(); ++i) {
        const std::uint64_t has = launch[part][i], needs = variant[part][i];
        const std::uint64_t spare = is_tensor ? has & ~needs & assumptions : 0;
        fits = (has & ~spare) == needs;
        unused += std::popcount(spare);
      }
      if (!fits)
        misfits.push_back(part);
    }
  }

  std::vector<KeyWords> launch, variant;
  std::vector<std::size_t> misfits;
  /// How many assumptions the variant could have made, and does not.
  int unused = 0;
};

std::string describe_options(std::uint64_t word) {
  return fmt::format("{} warps and {} stages{}", word & 0xff, word >> 8 & 0xff,
                     allows_tf32(word) ? ", with TF32" : "");
}

std::string describe_tensor(std::uint64_t word, Kind kind) {
  const TensorClass tensor = TensorClass::unpacked(word);
  if (static_cast<std::size_t>(tensor.dtype) >= detail::dtypes.size())
    return "of no known dtype";
  if (kind == Kind::stride)
    return tensor.unit_strides ? "1" : tensor.aligned_strides ? "a multiple of 16" : "any stride";
  std::string text = fmt::format("{} at an {}aligned address", to_string(tensor.dtype),
                                 tensor.aligned ? "" : "un");
  if (kind == Kind::pointer)
    return text;
  std::vector<std::string_view> strides;
  strides.reserve(tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis)
    strides.emplace_back(tensor.unit_strides >> axis & 1      ? "1"
                         : tensor.aligned_strides >> axis & 1 ? "aligned"
                                                              : "any");
  return fmt::format("{}, with strides [{}]{}", text, fmt::join(strides, ", "),
                     tensor.width_aligned ? " and an aligned width" : "");
}

std::string describe_argument(KeyWords words, Kind kind) {
  if (kind == Kind::constant)
    return is_floating(static_cast<DType>(words[0]))
               ? fmt::format("{}", std::bit_cast<double>(words[1]))
               : fmt::format("{}", static_cast<i64>(words[1]));
  if (kind == Kind::jagged) {
    const TensorClass offsets = TensorClass::unpacked(words[1]);
    return fmt::format("{}, and {}{} offsets", describe_tensor(words[0], kind),
                       offsets.unit_strides ? "" : "strided ",
                       offsets.dtype == DType::i32 ? "i32" : "i64");
  }
  if (kind != Kind::dense_list)
    return describe_tensor(words[0], kind);
  std::vector<std::string> tensors;
  for (const std::uint64_t word : words.subspan(1))
    tensors.push_back(describe_tensor(word, kind));
  return fmt::format("a list of {} {{{}}}", tensors.size(), fmt::join(tensors, "; "));
}

} // namespace

bool is_key_of(std::span<const Parameter> parameters, KeyWords key) {
  return !split(parameters, key).empty();
}

std::vector<std::uint64_t> unmade_assumptions(std::span<const Parameter> parameters, KeyWords key) {
  std::vector<std::uint64_t> spare{0};
  const std::vector<KeyWords> parts = split(parameters, key);
  for (std::size_t part = 1; part < parts.size(); ++part)
    for (const std::uint64_t& word : parts[part]) {
      const Kind kind = parameters[part - 1].kind;
      const bool is_count = kind == Kind::dense_list && &word == parts[part].data();
      spare.push_back(kind == Kind::constant || is_count ? 0 : assumptions & ~word);
    }
  return spare;
}

SharedVariant select(std::span<const SharedVariant> variants, const Signature& signature,
                     KeyWords key, Device device, Fit fit) {
  SharedVariant best;
  std::pair<std::tuple<bool, bool, int>, int> best_merit;
  for (const SharedVariant& variant : variants) {
    if (fit == Fit::exact ? !variant->target->suits(device) : !variant->target->runs_on(device))
      continue;
    const Comparison comparison(signature.parameters, key, *variant, device);
    const std::pair merit(variant->target->merit_on(device), -comparison.unused);
    if (comparison.misfits.empty() && (fit != Fit::exact || comparison.unused == 0) &&
        (!best || merit > best_merit))
      std::tie(best, best_merit) = std::tie(variant, merit);
  }
  return best;
}

void throw_no_variant(std::span<const SharedVariant> variants, const Signature& signature,
                      KeyWords key, Device device) {
  if (variants.empty())
    throw_not_exported(signature.name);
  if (const Hazards hazards = Hazards::unpacked(key.front()))
    fail<CompileError>("kernel '{}' was not exported for a launch like this: {}. Export a call "
                       "with such tensors",
                       signature.name,
                       hazards.overlap ? "a tensor that it writes overlaps another argument"
                                       : "a tensor is too large for its 32-bit offsets");
  std::set<std::string_view> targets;
  std::optional<Comparison> nearest;
  for (const SharedVariant& variant : variants) {
    targets.insert(variant->target->name);
    Comparison comparison(signature.parameters, key, *variant, device);
    if (variant->target->runs_on(device) &&
        (!nearest || comparison.misfits.size() < nearest->misfits.size()))
      nearest = std::move(comparison);
  }
  if (!nearest)
    fail<CompileError>("kernel '{}' was exported for {}, but not for {}", signature.name,
                       fmt::join(targets, ", "), describe_as_target(device));

  const std::size_t part = nearest->misfits.front();
  const auto describe = [&](const std::vector<KeyWords>& parts) {
    return part == 0 ? describe_options(parts[0][0])
                     : describe_argument(parts[part], signature.parameters[part - 1].kind);
  };
  fail<CompileError>("kernel '{}' was not exported for a launch like this: {} {}, but in the "
                     "nearest variant {}. Export a call with the same dtypes, options and widths",
                     signature.name,
                     part == 0 ? "its options are" : fmt::format("argument {} is", part - 1),
                     describe(nearest->launch), describe(nearest->variant));
}

void throw_not_exported(std::string_view kernel) {
  fail<CompileError>("kernel '{}' cannot be compiled here, and no loaded export has it", kernel);
}

} // namespace serra::jit
