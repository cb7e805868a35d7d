#include "jit/lib/plan/memo.h"

namespace serra::plan {

Memo::Memo(const Plan& plan) : cells_(plan.nodes.size()) {
  std::vector<bool> is_tuned, is_fleeting;
  for (int at = 0; const Node& node : plan.nodes) {
    bool tunes = node.op == Op::tile,
         fleets = node.op == Op::answer || node.op == Op::capturing || node.op == Op::specializes;
    std::uint64_t sources = 0;
    if (node.op != Op::constant && node.op < Op::select && !tunes && !fleets) {
      sources = std::uint64_t{1} << leaves_.size() % 64;
      leaves_.emplace_back(at, node);
    }
    for (const int operand : std::span(node.operands).first(arity(node.op))) {
      sources |= sources_[operand];
      tunes |= is_tuned[operand];
      fleets |= is_fleeting[operand];
    }
    sources_.push_back(sources);
    is_tuned.push_back(tunes);
    is_fleeting.push_back(fleets);
    if (tunes)
      tuned.push_back(at);
    if (fleets)
      fleeting_.push_back(at);
    ++at;
  }
}

} // namespace serra::plan
