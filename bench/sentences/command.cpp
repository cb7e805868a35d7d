// The options of `serra bench sentences`.

#include "bench/sentences/bench.h"
#include "bench/sentences/report.h"
#include "support/fail.h"
#include "tools/serra/options.h"

namespace serra::cli {

void add_sentence_benchmark(CLI::App& bench) {
  static SentenceOptions options;
  static int threads = 0;
  static std::filesystem::path saved;
  CLI::App* command = bench.add_subcommand("sentences", "Time a text encoder beside CPU runtimes");
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* help,
                            const std::vector<std::string>& members) {
    command->add_option(name, list, help)->delimiter(',')->check(CLI::IsMember(members));
  };
  command->add_option("--peers", options.python, "A Python with the peers")->type_name("PYTHON");
  command->add_option("--model", options.model, "all-MiniLM-L6-v2 as ONNX; by default, downloaded")
      ->check(CLI::ExistingFile);
  add_list("--workload", options.workloads, "By default both", options.workloads);
  add_list("--precision", options.precisions, "By default both", options.precisions);
  add_list("--against", options.against, "Run only these peers",
           {"onnxruntime", "openvino", "ctranslate2"});
  command->add_option("--rounds", options.rounds, "How many turns each contestant takes")
      ->check(at_least_one)
      ->capture_default_str();
  command->add_option("--threads", threads, "How many CPU threads; by default all cores")
      ->check(at_least_one);
  command->add_flag("--json", options.report.json, "Print one JSON object a line");
  command->add_option("--chart", options.report.chart, "Draw the times as SVG")->type_name("FILE");
  CLI::Option* save =
      command->add_option("--save", options.report.save, "Append the JSON lines to a file too")
          ->type_name("FILE");
  command->add_option("--from", saved, "Report a run that --save kept, and time nothing")
      ->type_name("FILE")
      ->excludes(save);

  set_action(*command, [&bench] {
    for (const CLI::Option* misplaced : bench.get_options())
      if (misplaced->count() > 0)
        fail("bench sentences takes its options after its name, but {} is before it",
             misplaced->get_name());
    if (!saved.empty()) {
      SentenceReport(options.report).load(saved);
      return success;
    }
    if (threads)
      set_cpu_threads(threads);
    return bench_sentences(options);
  });
}

} // namespace serra::cli
