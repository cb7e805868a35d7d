// Runs the pipeline over a copy of a graph: for `optimize`, for `compile` and for `serra-opt`.

#include "graph/lib/compile/lowering.h"
#include "graph/lib/transforms/Passes.h"
#include "jit/lib/compiler/opt.h"
#include "runtime/lib/draft.h"
#include "serra/graph/opt.h"

#include "jit/lib/recorded_launch.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <fcntl.h>

namespace serra::graph {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

void add_stage(Files& files, std::string_view stage, ir::ModelOp model) {
  files.emplace_back(fmt::format("graph.{:02}-{}.mlir", files.size(), stage), text_of(model));
}

struct Observer : mlir::PassInstrumentation {
  explicit Observer(Files& files) : files(files) {}

  void runAfterPass(mlir::Pass* pass, mlir::Operation* op) override {
    llvm::StringRef name = pass->getArgument();
    name.consume_front("graph-");
    add_stage(files, name, mlir::cast<ir::ModelOp>(op));
  }

  Files& files;
};

void write_files(const std::filesystem::path& directory, const Files& files) {
  naming_file("dump into", directory, [&] {
    std::filesystem::create_directories(directory);
    remove_abandoned_drafts(AT_FDCWD, directory, [](const std::string&) { return true; });
    for (const auto& [name, text] : files)
      replace_file(AT_FDCWD, directory / name, std::array<std::string_view, 1>{text}, 0666,
                   Flush::no);
  });
}

/// The caller holds the session's lock.
mlir::OwningOpRef<ir::ModelOp> run_pipeline(const detail::Module& module, Device device,
                                            const CompileOptions& options) {
  mlir::OwningOpRef<ir::ModelOp> model = module.model().clone();
  auto passes = mlir::PassManager::on<ir::ModelOp>(&module.session->context);
  constexpr std::array quantizations{"", "int8", "f16", "bf16"};
  ir::buildPipeline(passes, !device.is_cpu(), options.optimize,
                    quantizations.at(static_cast<std::size_t>(options.quantize)),
                    options.padding_mask);
  Files files;
  if (!options.dump.empty()) {
    add_stage(files, "input", *model);
    passes.addInstrumentation(std::make_unique<Observer>(files));
  }
  const bool passed = mlir::succeeded(passes.run(*model));
  if (!options.dump.empty()) {
    files.emplace_back("graph.before.dot", graphviz_of(module.model()));
    if (passed)
      files.emplace_back("graph.after.dot", graphviz_of(*model));
    write_files(options.dump, files);
  }
  if (!passed)
    module.session->throw_errors();
  return model;
}

} // namespace

Graph optimize(const Graph& graph, Device device, const CompileOptions& options) {
  const detail::Module& module = *detail::Access::module(graph);
  const std::scoped_lock lock(module.session->mutex);
  return detail::Access::graph(
      std::make_shared<detail::Module>(module.session, run_pipeline(module, device, options)));
}

Plan make_plan(const Graph& graph, Device device, const NamedTensors& weights,
               const CompileOptions& options, Coverage coverage) {
  // Constant parts and trials must really run, even if the caller is precompiling.
  struct Restore {
    jit::LaunchState before = std::exchange(jit::launch_state(), {});
    ~Restore() { jit::launch_state() = before; }
  } restore;
  const detail::Module& module = *detail::Access::module(graph);
  const std::scoped_lock lock(module.session->mutex);
  auto* dialect = module.session->context.getLoadedDialect<ir::GraphDialect>();
  dialect->takeRewrites();
  const mlir::OwningOpRef<ir::ModelOp> model = run_pipeline(module, device, options);
  Plan plan = lower(*model, device, weights, options, coverage);
  for (const ExecutionItem& item : plan.report.items)
    if (options.require_tuned && !item.tuned)
      fail<CompileError>("{} has no tuning record for {}", item.op, item.key);
  plan.report.rewrites = dialect->takeRewrites();
  return plan;
}

Model compile(const Graph& graph, Device device, const NamedTensors& weights,
              const CompileOptions& options) {
  return Model(std::make_shared<Plan>(make_plan(graph, device, weights, options, Coverage::usual)));
}

int opt_main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  registry.insert<ir::GraphDialect>();
  ir::registerPassesAndPipeline();
  return jit::run_pass_driver(argc, argv, registry);
}

} // namespace serra::graph
