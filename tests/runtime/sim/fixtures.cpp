#include "tests/runtime/sim/fixtures.h"

#include "serra/sim/extensions.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace serra::test::sim {
namespace {

/// The build copies the fixtures beside the tests, so that they can be moved together.
std::filesystem::path fixture_folder() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() /
         "share/serra/calibration";
}

std::string read(const std::filesystem::path& path) {
  const std::ifstream file(path);
  if (!file)
    throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

bool is_one_of(std::string_view word, std::string_view words) {
  return (" " + std::string(words) + " ").find(" " + std::string(word) + " ") != std::string::npos;
}

std::string canonical(const std::string& form) {
  std::istringstream parts(form);
  std::string opcode;
  std::getline(parts, opcode, '.');
  const bool transfer = is_one_of(opcode, "ld st");
  const bool ordered = is_one_of(opcode, "atom red fence membar");
  std::string result = opcode;
  for (std::string part; std::getline(parts, part, '.');) {
    if ((part == "uni" && opcode != "vote") || (part == "tile" && opcode == "cp"))
      continue;
    if (part.starts_with("L1::") || part.starts_with("L2::") ||
        (transfer && is_one_of(part, "ca cg cs lu cv wb wt")) ||
        (ordered && is_one_of(part, "relaxed acquire release acq_rel sc cta gpu gl sys")))
      continue;
    if (part == "shared::cta")
      part = "shared";
    else if (transfer && is_one_of(part, "u8 u16 u32 u64 f32 f64"))
      part[0] = 'b';
    else if (part.starts_with("m64n"))
      part = "m64nN" + part.substr(part.find('k'));
    result += "." + part;
  }
  return result;
}

} // namespace

Fixture::Fixture(std::string_view architecture, std::string_view name) {
  const auto path = [&](std::string_view folder) {
    return (fixture_folder() / folder / name).concat(".ptx");
  };
  ptx = read(path(exists(path(architecture)) ? architecture : "sm_80"));
  constexpr std::string_view label = "// Dynamic shared bytes: ";
  shared_bytes = std::stoul(ptx.substr(ptx.find(label) + label.size(), 16));
}

std::set<std::string> forms_in(const std::string& ptx) {
  const char* listing = serraSimInstructionForms(ptx.c_str());
  if (!listing)
    throw std::runtime_error(serraSimLastFault());
  std::set<std::string> forms;
  std::istringstream lines(listing);
  for (std::string form; std::getline(lines, form);)
    forms.insert(canonical(form));
  return forms;
}

const std::set<std::string>& calibrated_forms() {
  static const std::set<std::string> forms = [] {
    std::set<std::string> all;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(fixture_folder()))
      if (entry.path().extension() == ".ptx")
        all.merge(forms_in(read(entry.path())));
    return all;
  }();
  return forms;
}

bool is_scalar_arithmetic(std::string_view form) {
  return is_one_of(form.substr(0, form.find('.')),
                   "abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp4a "
                   "ex2 fma lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp "
                   "rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc szext tanh "
                   "testp xor");
}

std::set<std::string> uncalibrated_forms(const std::string& ptx) {
  std::set<std::string> forms = forms_in(ptx);
  std::erase_if(forms, [](const std::string& form) {
    return is_scalar_arithmetic(form) || calibrated_forms().contains(form);
  });
  return forms;
}

} // namespace serra::test::sim
