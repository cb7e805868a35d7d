// Reads graphs from text, and writes them as text and as pictures.

#include "graph/lib/compile/module.h"

#include "runtime/lib/file.h"

#include "mlir/Parser/Parser.h"

#include <fcntl.h>

namespace serra::graph {
namespace {

constexpr std::size_t max_text_bytes = 64 << 20;
constexpr int max_nesting = 64;

/// MLIR's parser recurses once for each open bracket, and has no limits of its own.
void check_limits(std::string_view text, std::string_view name) {
  int depth = 0, line = 1;
  std::size_t ops = 0;
  bool in_string = false, in_comment = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    // An op's name is in quotes in the generic form. The first is the model's own.
    if (!in_comment && !in_string && text.substr(i + (c == '"')).starts_with("graph.") &&
        (i == 0 || (text[i - 1] != '!' && text[i - 1] != '#')) && ops++ > max_graph_ops)
      fail<CompileError>("{}:{}: a graph may have at most {} ops", name, line, max_graph_ops);
    if (c == '\n') {
      ++line;
      in_string = in_comment = false;
    } else if (in_comment || in_string) {
      i += in_string && c == '\\';
      in_string = in_string && c != '"';
    } else if (c == '"' || text.substr(i, 2) == "//" || text.substr(i, 2) == "->") {
      in_string = c == '"';
      in_comment = c == '/';
      i += c == '-';
    } else if (llvm::StringRef("([{<").contains(c) && ++depth > max_nesting) {
      fail<CompileError>("{}:{}: brackets may nest at most {} deep", name, line, max_nesting);
    } else if (llvm::StringRef(")]}>").contains(c)) {
      depth = std::max(depth - 1, 0);
    }
  }
}

/// As the inside of a quoted label. Graphviz would read a backslash or an ampersand as markup.
std::string escaped(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string result;
  for (const char c : text.substr(0, longest))
    if (c == '"' || c == '\\')
      result += {'\\', c};
    else if (c == '&')
      result += "&amp;";
    else
      result += llvm::isPrint(c) ? c : '?';
  return text.size() > longest ? result + "..." : result;
}

std::string label_of(mlir::Operation* op) {
  auto executable = mlir::dyn_cast<ir::ExecutableOpInterface>(op);
  std::string label = executable ? executable.getLabel() : op->getName().stripDialect().str();
  if (auto once = mlir::dyn_cast<ir::PrecomputeOp>(op))
    label += " " + label_of(&once.getBody()->front());
  for (const char* flag : {"view", "in_place"})
    if (op->getInherentAttr(flag).value_or(nullptr))
      label += fmt::format(" {}", flag);
  for (const char* name : {"name", "callee", "formula", "epilogue"}) {
    const mlir::Attribute attribute = op->getInherentAttr(name).value_or(nullptr);
    if (auto text = mlir::dyn_cast_if_present<mlir::StringAttr>(attribute))
      label += "\\n" + escaped(text.getValue());
    if (auto formula = mlir::dyn_cast_if_present<ir::FormulaAttr>(attribute))
      label += "\\n" + escaped(to_string(formula.getValue()));
  }
  return label;
}

/// Kernels stand out from the interface, from constants, and from what costs nothing.
std::string_view colour_of(mlir::Operation* op) {
  auto insert = mlir::dyn_cast<ir::InsertOp>(op);
  if (mlir::isa<ir::InputOp, ir::OutputOp>(op))
    return "lightblue";
  if (op->hasTrait<ir::CompileTime>())
    return "gray90";
  const bool is_free = ir::isView(op) || mlir::isa<ir::ReshapeOp, ir::EmptyOp>(op) ||
                       (insert && insert.getInPlace());
  return is_free ? "white" : "gold";
}

} // namespace

std::string line_of(mlir::Location location) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  if (auto origin = location->findInstanceOf<mlir::NameLoc>(); origin && !place)
    return origin.getName().str();
  return place ? fmt::format("{}:{}", place.getFilename().str(), place.getLine()) : "<unknown>:0";
}

Session::Session() : context(mlir::MLIRContext::Threading::DISABLED) {
  context.loadDialect<ir::GraphDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error && error_.empty())
      error_ = fmt::format("{}: {}", line_of(diagnostic.getLocation()), diagnostic.str());
  });
}

void Session::throw_errors() {
  throw CompileError(std::exchange(error_, {}));
}

std::string text_of(ir::ModelOp model) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  model->print(stream, mlir::OpPrintingFlags().assumeVerified().useLocalScope());
  return text + "\n";
}

std::string graphviz_of(ir::ModelOp model) {
  std::string text = "digraph model {\n  node [shape=box, style=filled];\n";
  llvm::DenseMap<mlir::Operation*, int> numbers;
  for (mlir::Operation& op : *model.getBody()) {
    if (mlir::isa<ir::DimOp>(op))
      continue;
    const int number = numbers.try_emplace(&op, numbers.size()).first->second;
    text +=
        fmt::format("  n{} [label=\"{}\", fillcolor={}];\n", number, label_of(&op), colour_of(&op));
    op.walk([&](mlir::Operation* inner) {
      for (mlir::Value operand : inner->getOperands())
        if (operand.getParentBlock() == model.getBody())
          text += fmt::format("  n{} -> n{} [label=\"{}\"];\n", numbers[operand.getDefiningOp()],
                              number, ir::typeOf(operand).str());
    });
  }
  return text + "}\n";
}

Graph::Graph() {
  auto session = std::make_shared<Session>();
  mlir::OpBuilder builder(&session->context);
  auto model = ir::ModelOp::create(builder, builder.getUnknownLoc(), ir::ModelOp::kVersion);
  model.getBodyRegion().emplaceBlock();
  module_ = std::make_shared<detail::Module>(session, model);
}

Graph Graph::parse(std::string_view text, std::string_view name) {
  if (constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
      text.starts_with(byte_order_mark))
    text.remove_prefix(byte_order_mark.size());
  if (text.find('\0') != text.npos)
    fail<CompileError>("{}:1: a model must be text in UTF-8, but this has zero bytes, as UTF-16 "
                       "and binary files do",
                       name);
  check_limits(text, name);
  auto session = std::make_shared<Session>();
  // The parser needs a terminated string.
  auto file = mlir::parseSourceString<mlir::ModuleOp>(std::string(text), &session->context, name);
  if (!file)
    session->throw_errors();
  auto models = file->getOps<ir::ModelOp>();
  if (!llvm::hasSingleElement(models))
    fail<CompileError>("{}:1: expected one graph.model, found {}", name, llvm::range_size(models));
  ir::ModelOp model = *models.begin();
  model->remove();
  return Graph(std::make_shared<detail::Module>(session, model));
}

Graph Graph::load(const std::filesystem::path& path) {
  std::string text;
  naming_file("read", path, [&] {
    const File file(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
    const struct stat status = file.status();
    if (!S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, max_text_bytes))
      fail("a model is a file of at most {} MB", max_text_bytes >> 20);
    text.resize(status.st_size);
    file.read(text.data(), text.size(), 0);
  });
  return parse(text, path.string());
}

void Graph::set_origin(std::string_view origin) {
  const std::scoped_lock lock(module_->session->mutex);
  module_->origin = origin;
}

std::string Graph::text() const {
  const std::scoped_lock lock(module_->session->mutex);
  return text_of(module_->model());
}

void Graph::save(const std::filesystem::path& path) const {
  const std::string whole = text();
  naming_file("write", path, [&] { save_file(path, std::array<std::string_view, 1>{whole}); });
}

std::string Graph::graphviz() const {
  const std::scoped_lock lock(module_->session->mutex);
  return graphviz_of(module_->model());
}

} // namespace serra::graph
