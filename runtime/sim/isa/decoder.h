// Reads one instruction's modifiers and operands, and collects the steps that carry it out.
//
// Each opcode has one function that takes what it understands and emits closures over the rows.
// Whatever it leaves untaken is an error, so a modifier is never silently ignored.
#pragma once

#include "runtime/sim/isa/assembler.h"
#include "runtime/sim/machine/access.h"
#include "support/cpus.h"

#include <initializer_list>

namespace serra::sim {

class Decoder;
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

void add_integer_opcodes(Opcodes& opcodes);
void add_bit_opcodes(Opcodes& opcodes);
void add_float_opcodes(Opcodes& opcodes);
void add_compare_opcodes(Opcodes& opcodes);
void add_convert_opcodes(Opcodes& opcodes);
void add_move_opcodes(Opcodes& opcodes);
void add_memory_opcodes(Opcodes& opcodes);
void add_atomic_opcodes(Opcodes& opcodes);
void add_mbarrier_opcodes(Opcodes& opcodes);
void add_tensor_map_opcodes(Opcodes& opcodes);
void add_control_opcodes(Opcodes& opcodes);
void add_collective_opcodes(Opcodes& opcodes);
void add_call_opcodes(Opcodes& opcodes);
void add_mma_opcodes(Opcodes& opcodes);
void add_wgmma_opcodes(Opcodes& opcodes);

/// The parts of `call (results), callee, (arguments)`.
struct CallSite {
  explicit CallSite(const ptx::Instruction& call);
  const ptx::Operand* results = nullptr;
  std::string_view callee;
  const ptx::Operand* arguments = nullptr;
};

/// Loads, stores and conversions may use a register that is wider than their type.
enum class Fit { exact, at_least };

class Decoder {
public:
  using Names = std::initializer_list<std::string_view>;

  Decoder(Assembler& assembler, const ptx::Instruction& instruction);
  void decode();

  Assembler& assembler() { return assembler_; }
  const ptx::Instruction& instruction() const { return instruction_; }
  [[noreturn]] void reject(std::string_view problem) const;
  void require_sm(unsigned sm) const;

  bool take(std::string_view modifier);
  /// Takes one of the names, and returns it or "".
  std::string_view take_any(Names names);
  /// Takes one of the names, and returns its position.
  unsigned choose(Names names);
  Type take_type();
  Type take_type(std::initializer_list<Type> allowed);
  Space take_space();
  /// The N of `.vN`, or 1.
  unsigned take_vector();

  /// Operands are taken from left to right.
  bool more() const { return next_ < instruction_.operands.size(); }
  const ptx::Operand& peek() const;
  const ptx::Operand& next();
  Slot source(Type type, Fit fit = Fit::exact) { return source(next(), type, fit); }
  Slot source(const ptx::Operand& operand, Type type, Fit fit = Fit::exact);
  Slot result(Type type, Fit fit = Fit::exact) { return result(next(), type, fit); }
  Slot result(const ptx::Operand& operand, Type type, Fit fit = Fit::exact);
  /// `d` or `d|p`; the second is `no_slot` if absent.
  std::pair<Slot, Slot> result_pair(Type type);
  std::vector<Slot> sources(size_t count, Type type, Fit fit = Fit::exact);
  std::vector<Slot> results(size_t count, Type type, Fit fit = Fit::exact);
  int64_t immediate();
  Address address(Space space);
  /// `[base, {x, y}]`: a generic address, and a position of this many i32.
  std::pair<Address, std::vector<Slot>> tensor_address(size_t rank);

  Slot constant(uint64_t value, unsigned bits = 32) { return assembler_.constant(value, bits); }
  Slot scratch() { return assembler_.scratch(); }
  /// Declares that the instruction may store this many bytes to shared memory.
  void note_store(Space space, unsigned bytes);

  /// Appends a step, which is called with the warp and its active lanes.
  template <class F>
  void emit(F step) {
    steps_.push_back(std::make_unique<Step<F>>(std::move(step)));
  }

  /// The same, and compiled a second time for hosts with wider vectors and fused multiply-add.
  template <class F>
  void emit_wide(F step) {
    if (Cpu::host_has_wide_vectors())
      steps_.push_back(std::make_unique<WideStep<F>>(std::move(step)));
    else
      emit(std::move(step));
  }

  Op op;
  OpDetails details;

private:
  template <class F>
  struct Step final : Action {
    explicit Step(F function) : step(std::move(function)) {}
    void run(Warp& warp, Mask mask) const override { step(warp, mask); }
    F step;
  };

  template <class F>
  struct WideStep final : Action {
    explicit WideStep(F function) : step(std::move(function)) {}
    [[SERRA_WIDE_VECTORS, gnu::flatten]] void run(Warp& warp, Mask mask) const override {
      step(warp, mask);
    }
    F step;
  };

  std::span<const ptx::Operand> elements(size_t count);
  Register checked_register(const ptx::Operand& operand, Type type, Fit fit);
  Address address(const ptx::Operand& operand, Space space);
  Slot symbol_address(const ptx::Operand& operand);
  void extend_results();

  Assembler& assembler_;
  const ptx::Instruction& instruction_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
  std::vector<std::unique_ptr<Action>> steps_;
  /// 64-bit registers that receive a narrower value, and whether it is signed.
  std::vector<std::pair<Slot, bool>> widened_;
};

} // namespace serra::sim
