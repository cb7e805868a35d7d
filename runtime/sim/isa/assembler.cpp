#include "runtime/sim/isa/assembler.h"

#include "runtime/sim/isa/decoder.h"

#include <algorithm>
#include <charconv>

namespace serra::sim {
namespace {

constexpr uint32_t max_instructions = SharedMemory::max_instructions;
/// Calls are expanded in place, so a short text can stand for a vast one with no instruction in it.
constexpr uint32_t max_statements = 2 * max_instructions;
constexpr size_t max_call_depth = 32;
constexpr uint32_t max_static_shared_bytes = 48 << 10;
constexpr uint32_t max_local_bytes = 512 << 10;

/// Adds a variable to the end of a frame, and returns its offset.
uint32_t append(const ptx::Variable& variable, uint32_t& frame, uint32_t limit,
                std::string_view what) {
  const uint64_t offset = align_up(frame, variable.alignment);
  if (offset + variable.bytes() > limit)
    reject_line(variable.ptx_line, "'{}' takes the kernel to {} bytes of {}, over the limit of {}",
                variable.name, offset + variable.bytes(), what, limit);
  frame = offset + variable.bytes();
  return offset;
}

/// Whether `name` is one of those that a declaration such as `%r<N>` makes.
bool in_range(std::string_view name, const ptx::Variable& declared) {
  if (!name.starts_with(declared.name))
    return false;
  const std::string_view digits = name.substr(declared.name.size());
  const char* last = std::to_address(digits.end());
  uint64_t index = 0;
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), last, index);
  return error == std::errc() && stop == last && index < *declared.range;
}

unsigned registers_at_entry(const ptx::Function& kernel) {
  constexpr uint64_t register_file = 65536;
  uint64_t threads = kernel.max_threads.value_or(0);
  if (const auto& sizes = kernel.required_threads)
    threads = uint64_t{(*sizes)[0]} * (*sizes)[1] * (*sizes)[2];
  threads = std::min(threads, register_file) * kernel.min_blocks;
  if (kernel.max_registers || threads == 0)
    return kernel.max_registers;
  return std::min<uint64_t>(register_file / threads / 8 * 8, 256);
}

} // namespace

template <class F>
auto Assembler::search(F lookup) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope)
    if (auto found = lookup(*scope); found || scope->outermost)
      return found;
  return decltype(lookup(scopes_.front())){};
}

Slot Assembler::new_rows(unsigned bits) {
  return std::exchange(program_.rows, program_.rows + (bits > 32 ? 2 : 1));
}

Assembler::Label Assembler::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

Slot Assembler::constant(uint64_t value, unsigned bits) {
  const bool wide = bits > 32;
  const auto [entry, fresh] = constants_.try_emplace({wide ? value : value & UINT32_MAX, wide});
  if (fresh) {
    entry->second = new_rows(bits);
    program_.constants.push_back({entry->second, static_cast<uint32_t>(value)});
    if (wide)
      program_.constants.push_back({entry->second + 1, static_cast<uint32_t>(value >> 32)});
  }
  return entry->second;
}

Slot Assembler::scratch() {
  if (scratch_used_ == scratch_.size())
    scratch_.push_back(new_rows(64));
  return scratch_[scratch_used_++];
}

std::optional<Register> Assembler::find_register(const ptx::Operand& operand) {
  const std::string_view name = operand.name;
  const auto declared = search([&](Scope& scope) -> std::optional<Register> {
    if (const auto known = scope.registers.find(name); known != scope.registers.end())
      return known->second;
    // Compilers declare far more registers than they use, so rows are given out on first use.
    for (const auto& [prefix, range] : scope.ranges)
      if (in_range(name, *range))
        return scope.registers[name] = {new_rows(bits_of(range->type)), bits_of(range->type)};
    return std::nullopt;
  });
  return declared && operand.component.empty() ? declared : special_register(operand);
}

std::optional<Register> Assembler::special_register(const ptx::Operand& operand) {
  using enum Special;
  // With no clusters, each block is a cluster of one.
  static const std::map<std::string_view, Special> vectors{
      {"%tid", tid},       {"%ntid", ntid},       {"%ctaid", ctaid},
      {"%nctaid", nctaid}, {"%clusterid", ctaid}, {"%nclusterid", nctaid}};
  static const std::map<std::string_view, Special> scalars{
      {"%laneid", laneid},
      {"%warpid", warpid},
      {"%dynamic_smem_size", dynamic_smem_size},
      {"%total_smem_size", total_smem_size},
      {"%lanemask_eq", lanemask_eq},
      {"%lanemask_lt", lanemask_lt},
      {"%lanemask_le", lanemask_le},
      {"%lanemask_gt", lanemask_gt},
      {"%lanemask_ge", lanemask_ge}};
  static const std::map<std::string_view, uint32_t> fixed_vectors{{"%cluster_ctaid", 0},
                                                                  {"%cluster_nctaid", 1}};
  static const std::map<std::string_view, uint32_t> fixed_scalars{
      {"%smid", 0}, {"%cluster_ctarank", 0}, {"%cluster_nctarank", 1}};
  const size_t axis = std::string_view("xyz").find(operand.component);
  if (axis > 2 || operand.component.size() > 1)
    return std::nullopt;
  const auto& fixed = operand.component.empty() ? fixed_scalars : fixed_vectors;
  if (const auto value = fixed.find(operand.name); value != fixed.end())
    return Register{constant(value->second, 32), 32, true};

  const auto& table = operand.component.empty() ? scalars : vectors;
  const auto entry = table.find(operand.name);
  if (entry == table.end())
    return std::nullopt;
  for (const auto& known : program_.specials)
    if (known.which == entry->second && known.axis == axis)
      return Register{known.slot, 32, true};
  program_.specials.push_back({new_rows(32), entry->second, static_cast<unsigned>(axis)});
  return Register{program_.specials.back().slot, 32, true};
}

std::optional<Symbol> Assembler::find_symbol(std::string_view name) {
  const auto inner = search([&](const Scope& scope) {
    const auto entry = scope.symbols.find(name);
    return entry == scope.symbols.end() ? std::nullopt : std::optional(entry->second);
  });
  if (inner)
    return inner;
  const auto outer = std::ranges::find(module_.variables, name, &ptx::Variable::name);
  return outer == module_.variables.end() ? std::nullopt : std::optional(place(*outer));
}

std::optional<Assembler::Label> Assembler::find_label(std::string_view name) const {
  return search([&](const Scope& scope) {
    const auto entry = scope.labels.find(name);
    return entry == scope.labels.end() ? std::nullopt : std::optional(entry->second);
  });
}

std::optional<std::vector<Assembler::Label>>
Assembler::find_branch_targets(std::string_view name) const {
  const ptx::BranchTargets* table = search([&](const Scope& scope) {
    const auto entry = scope.tables.find(name);
    return entry == scope.tables.end() ? nullptr : entry->second;
  });
  if (!table)
    return std::nullopt;
  std::vector<Label> labels;
  for (const std::string_view target : table->labels) {
    const auto label = find_label(target);
    if (!label)
      return std::nullopt;
    labels.push_back(*label);
  }
  return labels;
}

std::optional<Assembler::Label> Assembler::return_label() const {
  return calls_.empty() ? std::nullopt : std::optional(calls_.back().end);
}

Symbol Assembler::place(const ptx::Variable& variable) {
  if (const auto known = placed_.find(&variable); known != placed_.end())
    return known->second;
  Symbol symbol{variable.space, no_slot, 0, variable.bytes()};
  if (variable.space == Space::shared && variable.external) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    symbol.address = dynamic_shared_ = dynamic_shared_ ? dynamic_shared_ : new_rows(64);
    return symbol;
  }
  if (variable.space == Space::shared) {
    symbol.offset = SharedMemory::base + append(variable, program_.static_shared_bytes,
                                                max_static_shared_bytes, "static shared memory");
  } else if (variable.space == Space::local || variable.space == Space::param) {
    // A call's arguments are private to the thread, like any other local.
    symbol.space = Space::local;
    symbol.offset = append(variable, program_.local_bytes, max_local_bytes, "local memory");
  } else if (const auto global = globals_.find(&variable); global != globals_.end()) {
    symbol.offset = global->second;
  } else {
    reject_line(variable.ptx_line, "'{}' is not defined in this module", variable.name);
  }
  symbol.address = constant(symbol.offset, 64);
  return placed_[&variable] = symbol;
}

void Assembler::declare(const ptx::Variable& variable) {
  Scope& scope = scopes_.back();
  const unsigned bits = bits_of(variable.type);
  bool fresh = false;
  if (variable.space != Space::reg)
    fresh = scope.symbols.emplace(variable.name, place(variable)).second;
  else if (variable.range)
    fresh = scope.ranges.emplace(variable.name, &variable).second;
  else
    fresh = scope.registers.emplace(variable.name, Register{new_rows(bits), bits}).second;
  if (!fresh)
    reject_line(variable.ptx_line, "'{}' is declared twice", variable.name);
}

void Assembler::declare_parameters(const ptx::Function& kernel) {
  const uint32_t limit = module_.version >= 81 ? 32764 : 4352;
  for (const ptx::Variable& parameter : kernel.parameters) {
    const uint32_t offset = append(parameter, program_.parameter_bytes, limit, "parameters");
    program_.parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes())});
    scopes_.back().symbols[parameter.name] = {Space::param, constant(offset, 64), offset,
                                              parameter.bytes()};
  }
}

void Assembler::add_block(const ptx::Block& block) {
  if ((statements_ += block.statements.size()) > max_statements)
    fail(CUDA_ERROR_INVALID_PTX, "with its calls expanded, '{}' has over {} statements",
         program_.name, max_statements);
  Scope& scope = scopes_.emplace_back();
  for (const auto& statement : block.statements) {
    const auto* label = std::get_if<ptx::Label>(&statement);
    if (label && !scope.labels.emplace(label->name, new_label()).second)
      reject_line(label->ptx_line, "the label '{}' is defined twice", label->name);
    if (const auto* table = std::get_if<ptx::BranchTargets>(&statement))
      scope.tables[table->name] = table;
  }
  for (const auto& statement : block.statements) {
    if (const auto* instruction = std::get_if<ptx::Instruction>(&statement)) {
      if (instruction->opcode != "call" || !expand_call(*instruction))
        add_instruction(*instruction);
    } else if (const auto* variable = std::get_if<ptx::Variable>(&statement)) {
      declare(*variable);
    } else if (const auto* label = std::get_if<ptx::Label>(&statement)) {
      bind(scope.labels.at(label->name));
    } else if (const auto* nested = std::get_if<ptx::Block>(&statement)) {
      add_block(*nested);
    }
  }
  scopes_.pop_back();
}

void Assembler::add_instruction(const ptx::Instruction& instruction) {
  if (program_.ops.size() == max_instructions)
    reject_line(instruction.location.ptx_line, "the kernel has over {} instructions",
                max_instructions);
  scratch_used_ = 0;
  Decoder decoder(*this, instruction);
  decoder.decode();
  program_.ops.push_back(std::move(decoder.op));
  program_.details.push_back(std::move(decoder.details));
}

/// Makes the callee's parameters other names for the caller's arguments.
void Assembler::pass(const ptx::Instruction& call, std::span<const ptx::Variable> formals,
                     const ptx::Operand* actuals, Scope& scope) {
  const size_t count = actuals ? actuals->elements.size() : 0;
  if (count != formals.size())
    reject_line(call.location.ptx_line, "the call has {} values where the function has {}", count,
                formals.size());
  for (size_t i = 0; i < count; ++i) {
    const auto symbol = find_symbol(actuals->elements[i].name);
    if (!symbol || formals[i].space != Space::param || symbol->bytes != formals[i].bytes())
      reject_line(call.location.ptx_line, "'{}' must be passed a .param variable of {} bytes",
                  formals[i].name, formals[i].bytes());
    scope.symbols[formals[i].name] = *symbol;
  }
}

bool Assembler::expand_call(const ptx::Instruction& call) {
  const CallSite site(call);
  const auto callee = std::ranges::find_if(module_.functions, [&](const ptx::Function& function) {
    return function.name == site.callee && function.body && !function.entry;
  });
  if (callee == module_.functions.end())
    return false;
  if (std::ranges::count(calls_, &*callee, &Call::callee))
    reject_line(call.location.ptx_line, "'{}' is recursive, which is not supported", site.callee);
  if (calls_.size() == max_call_depth)
    reject_line(call.location.ptx_line, "calls may nest at most {} deep", max_call_depth);

  Scope scope{.outermost = true};
  pass(call, callee->results, site.results, scope);
  pass(call, callee->parameters, site.arguments, scope);
  calls_.push_back({&*callee, new_label()});
  if (call.guard) {
    ptx::Instruction skip{.guard = call.guard, .opcode = "ret", .location = call.location};
    skip.guard->negated ^= true;
    add_instruction(skip);
  }
  scopes_.push_back(std::move(scope));
  add_block(*callee->body);
  scopes_.pop_back();
  bind(calls_.back().end);
  calls_.pop_back();
  return true;
}

void Assembler::finish(const ptx::Function& kernel) {
  add_instruction({.opcode = "exit", .location = {kernel.ptx_line}});
  for (OpDetails& op : program_.details)
    for (uint32_t& target : op.targets)
      target = labels_[target];
  if (dynamic_shared_) {
    program_.static_shared_bytes = align_up(program_.static_shared_bytes, dynamic_alignment_);
    program_.constants.push_back(
        {dynamic_shared_, SharedMemory::base + program_.static_shared_bytes});
    program_.constants.push_back({dynamic_shared_ + 1, 0});
  }
}

Program Assembler::run(const ptx::Function& kernel) {
  program_.name = kernel.name;
  program_.files = module_.files;
  program_.required_threads = kernel.required_threads;
  program_.max_threads = kernel.max_threads;
  program_.registers = registers_at_entry(kernel);
  scopes_.push_back({.outermost = true});
  declare_parameters(kernel);
  add_block(*kernel.body);
  finish(kernel);
  return std::move(program_);
}

Program assemble(const ptx::Module& module, const ptx::Function& kernel, const Globals& globals) {
  return Assembler(module, globals).run(kernel);
}

} // namespace serra::sim
