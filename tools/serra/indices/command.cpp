// serra indices: draws indices from a model of their popularity, or fits one to recorded indices.

#include "tools/serra/commands.h"
#include "tools/serra/indices/index_files.h"
#include "tools/serra/parsed_options.h"

namespace serra::cli {
namespace {

void add_generate(CLI::App& command) {
  static Description flags;
  static std::vector<double> zipf;
  static std::uint64_t seed = 0;
  static std::string config, output;
  add_list(command, "--hitters", "The probabilities of the first indices; at most 20",
           [](const std::string& text) { flags.model.hitters.push_back(number(text, 0., 1.)); });
  command.add_option("--zipf", zipf, "q and s: index i weighs (i + q)^-s; by default 0.1 0.1")
      ->expected(2);
  add_number(command, "-e,--max-index", flags.model.max_index, 1, INT64_MAX,
             "Every index is below this");
  add_number(command, "-n,--num-indices", flags.count, 1, INT32_MAX, "How many to draw");
  add_number(command, "--seed", seed, 0, UINT64_MAX, "Chooses the random stream");
  command.add_option("--config", config, "The JSON of estimate, or -; flags override it");
  command.add_option("-o,--output", output, "A .pt or .safetensors file")->required();

  command.callback([&command] {
    if (output.empty())
      fail("--output needs the name of a file");
    const auto given = [&](const char* flag) { return command.count(flag) > 0; };
    Description wanted = given("--config") ? load_description(config) : flags;
    if (given("--hitters"))
      wanted.model.hitters = flags.model.hitters;
    if (given("--zipf"))
      std::tie(wanted.model.q, wanted.model.s) = std::pair(zipf.at(0), zipf.at(1));
    if (given("--max-index"))
      wanted.model.max_index = flags.model.max_index;
    if (given("--num-indices"))
      wanted.count = flags.count;
    Random random(wanted.seed.emplace(given("--seed") ? seed : wanted.seed.value_or(0)));
    save_indices(output, generate_indices(wanted.model, wanted.count, random));
    print_description(wanted);
  });
}

void estimate(const std::string& path) {
  std::vector<Integers> tensors = load_integers(path);
  if (tensors.size() > 1)
    fmt::print(stderr, "serra: the file has {} tensors; the first is taken to be the indices\n",
               tensors.size());
  try {
    const Estimate found = estimate_model(std::move(tensors[0].values));
    print_description({found.model, found.count, tensors[0].dtype, found.divergence});
  } catch (const ArgumentError& error) {
    fail("'{}': {}", path, error.what());
  }
}

} // namespace

void add_index_commands(CLI::App& app) {
  static std::string recorded;
  CLI::App& parent = *app.add_subcommand("indices", "Generate indices, or model recorded ones");
  parent.require_subcommand(1);
  add_generate(*parent.add_subcommand("generate", "Draw from heavy hitters and a Zipf tail"));
  CLI::App& fit = *parent.add_subcommand("estimate", "Fit that model to a tensor of indices");
  fit.add_option("--indices", recorded, "A .pt or safetensors file")->required();
  fit.callback([] { estimate(recorded); });
}

} // namespace serra::cli
