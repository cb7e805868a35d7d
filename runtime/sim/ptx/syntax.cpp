#include "runtime/sim/ptx/syntax.h"

#include <bit>

namespace serra::sim::ptx {
namespace {

void collect_forms(const Block& block, std::set<std::string>& forms) {
  for (const auto& statement : block.statements) {
    if (const auto* instruction = std::get_if<Instruction>(&statement))
      forms.insert(instruction->form());
    else if (const auto* nested = std::get_if<Block>(&statement))
      collect_forms(*nested, forms);
  }
}

} // namespace

uint64_t Operand::literal(Type type) const {
  if (type == Type::pred)
    return value ? UINT32_MAX : 0;
  if (kind == Kind::f64 && bits_of(type) == 32)
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(value)));
  if (kind == Kind::f32 && type == Type::f64)
    return std::bit_cast<uint64_t>(double{std::bit_cast<float>(static_cast<uint32_t>(value))});
  if (kind == Kind::integer && type == Type::f32)
    return std::bit_cast<uint32_t>(static_cast<float>(static_cast<int64_t>(value)));
  if (kind == Kind::integer && type == Type::f64)
    return std::bit_cast<uint64_t>(static_cast<double>(static_cast<int64_t>(value)));
  return value;
}

std::string Instruction::form() const {
  std::string text(opcode);
  for (const std::string_view modifier : modifiers)
    text.append(".").append(modifier);
  return text;
}

std::set<std::string> instruction_forms(const Module& module) {
  std::set<std::string> forms;
  for (const Function& function : module.functions)
    if (function.body)
      collect_forms(*function.body, forms);
  return forms;
}

} // namespace serra::sim::ptx
