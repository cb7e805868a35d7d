// format1_plans.json has a line for each pass of the operators that format 1 could hold: its name,
// and the plan of the launches that those releases made. It never changes.

#include "jit/lib/export/contents.h"
#include "jit/lib/plan/stored.h"

#define ZLIB_CONST
#include <zlib.h>

namespace serra::jit {

/// That file, in gzip's format.
extern const std::span<const unsigned char> format1_plans;
extern const std::size_t format1_text_size;

namespace {

using Owner = ExportedKernel::Owner;

/// Stands for the name of a program's attention rule, in that of a plan or of a kernel.
constexpr std::string_view any_rule = "{rule}";

std::string frozen_text() {
  constexpr int gzip_window = 16 + MAX_WBITS;
  std::string text(format1_text_size, 0);
  z_stream stream{.next_in = format1_plans.data(),
                  .avail_in = static_cast<uInt>(format1_plans.size()),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = static_cast<uInt>(text.size())};
  const bool is_whole =
      inflateInit2(&stream, gzip_window) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!is_whole)
    fail<InternalError>("the plans of format 1 cannot be unpacked");
  return text;
}

const std::vector<ExportedPlan>& frozen_plans() {
  static const auto& all = *new std::vector([] {
    std::vector<ExportedPlan> plans;
    for (const Json& entry : Json::parse(frozen_text()))
      plans.push_back(
          {text(entry.at(0)), std::make_shared<plan::Plan>(plan::read_plan(entry.at(1)))});
    return plans;
  }());
  return all;
}

/// Adds it unless it launches kernels, and the file has none of them.
void attach(ExportContents& contents, const ExportedPlan& frozen, const std::string& rule) {
  const auto fill_in = [&](std::string& name) {
    const std::size_t at = name.find(any_rule);
    return at != name.npos && !name.replace(at, any_rule.size(), rule).empty();
  };
  const auto own = std::make_shared<plan::Plan>(*frozen.plan);
  ExportedPlan added{frozen.name, own};
  fill_in(added.name);
  bool is_used = false;
  for (plan::Step& step : own->steps)
    if (auto* launch = std::get_if<plan::Launch>(&step.action)) {
      const Owner owner = fill_in(launch->kernel) ? Owner::program : Owner::library;
      const auto found = std::ranges::find_if(contents.kernels, [&](const ExportedKernel& each) {
        return each.owner == owner && each.signature.name == launch->kernel;
      });
      const bool has = found != contents.kernels.end();
      added.kernels.push_back({has ? static_cast<int>(found - contents.kernels.begin()) : -1, -1});
      is_used |= has;
    }
  if (is_used || added.kernels.empty())
    contents.plans.push_back(std::move(added));
}

} // namespace

void add_format1_plans(ExportContents& contents) {
  constexpr std::size_t least_rule_parameters = 25;
  for (const ExportedPlan& frozen : frozen_plans()) {
    if (frozen.name.find(any_rule) == frozen.name.npos) {
      attach(contents, frozen, "");
      continue;
    }
    for (const auto& [owner, signature, variants] : contents.kernels)
      if (owner == Owner::program && signature.parameters.size() >= least_rule_parameters)
        attach(contents, frozen, signature.name);
  }
}

} // namespace serra::jit
