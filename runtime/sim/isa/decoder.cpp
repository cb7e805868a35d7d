#include "runtime/sim/isa/decoder.h"

#include "runtime/sim/isa/elementwise.h"

#include <algorithm>

namespace serra::sim {
namespace {

using Kind = ptx::Operand::Kind;

/// Opcodes such as `add` have an integer form and a floating-point one, decoded apart.
const Opcodes& opcodes(bool floating) {
  static const Opcodes float_opcodes = [] {
    Opcodes table;
    add_float_opcodes(table);
    return table;
  }();
  static const Opcodes other_opcodes = [] {
    Opcodes table;
    for (const auto add :
         {add_integer_opcodes, add_bit_opcodes, add_compare_opcodes, add_convert_opcodes,
          add_move_opcodes, add_memory_opcodes, add_atomic_opcodes, add_control_opcodes,
          add_mbarrier_opcodes, add_tensor_map_opcodes, add_collective_opcodes, add_call_opcodes,
          add_mma_opcodes, add_wgmma_opcodes})
      add(table);
    return table;
  }();
  return floating ? float_opcodes : other_opcodes;
}

bool names_float(std::string_view modifier) {
  const auto type = type_named(modifier);
  return type && is_float(*type);
}

} // namespace

CallSite::CallSite(const ptx::Instruction& call) {
  for (const ptx::Operand& operand : call.operands) {
    if (operand.kind == Kind::list)
      (callee.empty() ? results : arguments) = &operand;
    else if (callee.empty())
      callee = operand.name;
  }
}

Decoder::Decoder(Assembler& assembler, const ptx::Instruction& instruction)
    : details{instruction.form(), instruction.location}, assembler_(assembler),
      instruction_(instruction), modifiers_(instruction.modifiers) {}

void Decoder::decode() {
  const bool floating =
      std::ranges::any_of(modifiers_, names_float) && opcodes(true).contains(instruction_.opcode);
  const auto entry = opcodes(floating).find(instruction_.opcode);
  if (entry == opcodes(floating).end())
    reject("unknown instruction");
  if (const auto& guard = instruction_.guard) {
    op.guard = checked_register(*guard, Type::pred, Fit::exact).slot;
    op.guard_flip = guard->negated ? all_lanes : 0;
  }
  entry->second(*this);
  if (!modifiers_.empty())
    reject(fmt::format("unknown modifier .{}", modifiers_.front()));
  if (more())
    reject(fmt::format("expected {} operands, but found {}", next_, instruction_.operands.size()));
  extend_results();

  if (steps_.size() > 1)
    emit([steps = std::exchange(steps_, {})](Warp& warp, Mask mask) {
      for (const auto& step : steps)
        step->run(warp, mask);
    });
  if (!steps_.empty())
    op.action = std::move(steps_.front());
}

void Decoder::extend_results() {
  for (const auto& [slot, sign] : widened_)
    map<int32_t>(*this, slot + 1, {slot}, [sign](int32_t low) { return sign ? low >> 31 : 0; });
}

void Decoder::reject(std::string_view problem) const {
  reject_line(instruction_.location.ptx_line, "`{}`: {}", details.form, problem);
}

void Decoder::require_sm(unsigned sm) const {
  if (const unsigned target = assembler_.module().target.sm; target < sm)
    reject(fmt::format("it needs .target sm_{}, but the module has sm_{}", sm, target));
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end())
    return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::take_any(Names names) {
  for (const std::string_view name : names)
    if (take(name))
      return name;
  return {};
}

unsigned Decoder::choose(Names names) {
  std::string wanted;
  unsigned position = 0;
  for (const std::string_view name : names) {
    if (take(name))
      return position;
    wanted.append(position++ ? " or ." : ".").append(name);
  }
  reject("expected " + wanted);
}

Type Decoder::take_type() {
  for (const std::string_view modifier : modifiers_)
    if (const auto type = type_named(modifier); type && take(modifier))
      return *type;
  reject("expected a supported type");
}

Type Decoder::take_type(std::initializer_list<Type> allowed) {
  const Type type = take_type();
  if (!std::ranges::count(allowed, type))
    reject(fmt::format("the type .{} is not supported here", name_of(type)));
  return type;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_)
    if (const auto space = space_named(modifier); space && space != Space::reg && take(modifier))
      return *space;
  return Space::generic;
}

unsigned Decoder::take_vector() {
  const std::string_view vector = take_any({"v2", "v4", "v8"});
  return vector.empty() ? 1 : vector[1] - '0';
}

const ptx::Operand& Decoder::peek() const {
  if (!more())
    reject("too few operands");
  return instruction_.operands[next_];
}

const ptx::Operand& Decoder::next() {
  const ptx::Operand& operand = peek();
  ++next_;
  return operand;
}

Register Decoder::checked_register(const ptx::Operand& operand, Type type, Fit fit) {
  if (operand.kind != Kind::name || operand.value != 0)
    reject("expected a register");
  const auto found = assembler_.find_register(operand);
  if (!found)
    reject(fmt::format("'{}' is not a declared register", operand.name));
  const bool roomy = (fit == Fit::at_least || found->special) && type != Type::pred;
  if (roomy ? found->bits < bits_of(type) : found->bits != bits_of(type))
    reject(fmt::format("'{}' has {} bits, but the operand has {}", operand.name, found->bits,
                       bits_of(type)));
  return *found;
}

Slot Decoder::symbol_address(const ptx::Operand& operand) {
  const auto symbol = assembler_.find_symbol(operand.name);
  if (!symbol)
    reject(fmt::format("'{}' is not declared", operand.name));
  if (operand.value == 0)
    return symbol->address;
  const Slot sum = scratch();
  map<uint64_t>(*this, sum, {symbol->address},
                [offset = operand.value](uint64_t base) { return base + offset; });
  return sum;
}

Slot Decoder::source(const ptx::Operand& operand, Type type, Fit fit) {
  if (operand.kind == Kind::integer || operand.kind == Kind::f32 || operand.kind == Kind::f64)
    return constant(operand.literal(type), bits_of(type));
  if (operand.kind == Kind::name && !assembler_.find_register(operand))
    return symbol_address(operand);
  const Slot slot = checked_register(operand, type, fit).slot;
  details.reads.push_back(slot);
  if (!operand.negated)
    return slot;
  if (type != Type::pred)
    reject("only a predicate can be negated");
  const Slot inverse = scratch();
  map<uint32_t>(*this, inverse, {slot}, [](uint32_t value) { return ~value; });
  return inverse;
}

Slot Decoder::result(const ptx::Operand& operand, Type type, Fit fit) {
  if (operand.name == "_")
    return no_slot;
  const Register target = checked_register(operand, type, fit);
  if (target.special || operand.negated)
    reject(fmt::format("'{}' cannot be written", operand.name));
  if (target.bits == 64 && bits_of(type) < 64)
    widened_.emplace_back(target.slot, is_signed(type));
  details.writes.push_back(target.slot);
  return target.slot;
}

std::pair<Slot, Slot> Decoder::result_pair(Type type) {
  const ptx::Operand& operand = next();
  if (operand.kind != Kind::pair)
    return {result(operand, type), no_slot};
  return {result(operand.elements[0], type), result(operand.elements[1], Type::pred)};
}

std::span<const ptx::Operand> Decoder::elements(size_t count) {
  const ptx::Operand& operand = next();
  const auto list =
      operand.kind == Kind::vector ? std::span(operand.elements) : std::span(&operand, 1);
  if (list.size() != count)
    reject(fmt::format("expected a vector of {}, but found {}", count, list.size()));
  return list;
}

std::vector<Slot> Decoder::sources(size_t count, Type type, Fit fit) {
  std::vector<Slot> slots;
  for (const ptx::Operand& element : elements(count))
    slots.push_back(source(element, type, fit));
  return slots;
}

std::vector<Slot> Decoder::results(size_t count, Type type, Fit fit) {
  std::vector<Slot> slots;
  for (const ptx::Operand& element : elements(count))
    slots.push_back(result(element, type, fit));
  return slots;
}

int64_t Decoder::immediate() {
  const ptx::Operand& operand = next();
  if (operand.kind != Kind::integer)
    reject(fmt::format("operand {} must be an integer constant", next_));
  return static_cast<int64_t>(operand.value);
}

Address Decoder::address(Space space) {
  const ptx::Operand& operand = next();
  if (operand.kind != Kind::address || operand.elements.size() != 1)
    reject(fmt::format("operand {} must be an address", next_));
  return address(operand, space);
}

std::pair<Address, std::vector<Slot>> Decoder::tensor_address(size_t rank) {
  const ptx::Operand& operand = next();
  if (operand.kind != Kind::address || operand.elements.size() != 2 ||
      operand.elements[1].kind != Kind::vector || operand.elements[1].elements.size() != rank)
    reject(fmt::format("operand {} must be a tensor map and {} coordinates", next_, rank));
  std::vector<Slot> position;
  for (const ptx::Operand& coordinate : operand.elements[1].elements)
    position.push_back(source(coordinate, Type::s32));
  return {address(operand, Space::generic), position};
}

Address Decoder::address(const ptx::Operand& operand, Space space) {
  const ptx::Operand& base = operand.elements[0];
  if (base.kind != Kind::name)
    return {space, constant(base.value, 64), true, operand.value};
  if (const auto pointer = assembler_.find_register(base)) {
    if (pointer->bits < (window_of(space) ? 32 : 64))
      reject(fmt::format("'{}' is too narrow for this address", base.name));
    details.reads.push_back(pointer->slot);
    // Taking the address of a function's parameter yields one in the thread's own frame.
    const bool own = space == Space::param && assembler_.return_label();
    return {own ? Space::local : space, pointer->slot, pointer->bits == 64, operand.value};
  }
  const auto symbol = assembler_.find_symbol(base.name);
  if (!symbol)
    reject(fmt::format("'{}' is not declared", base.name));
  const bool argument = space == Space::param && symbol->space == Space::local;
  if (space != Space::generic && space != symbol->space && !argument)
    reject(fmt::format("'{}' is in another state space", base.name));
  return {symbol->space, symbol->address, true, operand.value};
}

void Decoder::note_store(Space space, unsigned bytes) {
  unsigned& granule = assembler_.program().shared_granule;
  if (space == Space::shared || space == Space::generic)
    granule = std::min(granule, bytes);
}

} // namespace serra::sim
