// The state of one kernel's translation: its scopes, labels, rows and memory frames.
//
// Calls are expanded in place, so a running warp needs no stack and a register is one fixed row.
#pragma once

#include "runtime/sim/isa/assemble.h"

#include <deque>
#include <span>
#include <unordered_map>

namespace serra::sim {

struct Register {
  Slot slot;
  unsigned bits;
  /// Special registers may be read at any width.
  bool special = false;
};

/// A variable in memory.
struct Symbol {
  Space space;
  /// A 64-bit constant: its address in `space`.
  Slot address;
  /// The same, except for dynamic shared memory, which is placed last.
  uint64_t offset;
  uint64_t bytes;
};

class Assembler {
public:
  using Label = uint32_t;

  Assembler(const ptx::Module& module, const Globals& globals)
      : module_(module), globals_(globals) {}
  Program run(const ptx::Function& kernel);

  const ptx::Module& module() const { return module_; }
  Program& program() { return program_; }

  std::optional<Register> find_register(const ptx::Operand& operand);
  std::optional<Symbol> find_symbol(std::string_view name);
  std::optional<Label> find_label(std::string_view name) const;
  std::optional<std::vector<Label>> find_branch_targets(std::string_view name) const;
  /// Where `ret` goes, unless it ends the kernel.
  std::optional<Label> return_label() const;

  Slot constant(uint64_t value, unsigned bits);
  /// Two rows that no other operand of the current instruction uses.
  Slot scratch();
  Slot carry_flag() { return carry_ = carry_ ? carry_ : new_rows(32); }

private:
  struct Scope {
    /// A function's outermost scope hides its caller's names.
    bool outermost = false;
    std::unordered_map<std::string_view, const ptx::Variable*> ranges;
    std::unordered_map<std::string_view, Register> registers;
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, Label> labels;
    std::unordered_map<std::string_view, const ptx::BranchTargets*> tables;
  };
  struct Call {
    const ptx::Function* callee;
    Label end;
  };

  template <class F>
  auto search(F lookup) const;
  Slot new_rows(unsigned bits);
  Label new_label();
  void bind(Label label) { labels_[label] = program_.ops.size(); }
  std::optional<Register> special_register(const ptx::Operand& operand);
  Symbol place(const ptx::Variable& variable);
  void declare(const ptx::Variable& variable);
  void declare_parameters(const ptx::Function& kernel);
  void add_block(const ptx::Block& block);
  void add_instruction(const ptx::Instruction& instruction);
  bool expand_call(const ptx::Instruction& call);
  void pass(const ptx::Instruction& call, std::span<const ptx::Variable> formals,
            const ptx::Operand* actuals, Scope& scope);
  void finish(const ptx::Function& kernel);

  const ptx::Module& module_;
  const Globals& globals_;
  Program program_;
  mutable std::deque<Scope> scopes_;
  std::vector<Call> calls_;
  std::vector<uint32_t> labels_;
  std::map<const ptx::Variable*, Symbol> placed_;
  std::map<std::pair<uint64_t, bool>, Slot> constants_;
  std::vector<Slot> scratch_;
  size_t scratch_used_ = 0;
  size_t statements_ = 0;
  Slot carry_ = no_slot;
  Slot dynamic_shared_ = no_slot;
  uint64_t dynamic_alignment_ = 1;
};

} // namespace serra::sim
