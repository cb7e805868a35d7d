#include "serra/runtime/jagged.h"

#include "runtime/cpu/launch.h"
#include "runtime/lib/layout.h"
#include "runtime/lib/offsets.h"
#include "support/fail.h"

namespace serra {
namespace {

template <class T>
std::optional<Fault> first_fault(const Tensor& offsets, std::int64_t rows) {
  const T* data = static_cast<const T*>(offsets.data());
  const std::int64_t count = offsets.size(0);
  const std::int64_t stride = offsets.stride(0);
  const auto at = [&](std::int64_t position) { return data[position * stride]; };

  // Valid offsets take one pass that vectorises: with no negative value, a difference cannot wrap,
  // so the sign bits of the values and of their differences tell all.
  using Bits = std::make_unsigned_t<T>;
  if (stride == 1) {
    std::atomic<bool> rises = true;
    cpu::for_each_piece(count - 1, [&](std::int64_t begin, std::int64_t end) {
      Bits signs = 0;
      for (std::int64_t position = begin; position < end; ++position)
        signs |= Bits(data[position + 1]) | (Bits(data[position + 1]) - Bits(data[position]));
      if (T(signs) < 0)
        rises = false;
    });
    if (data[0] == 0 && rises && data[count - 1] <= rows)
      return std::nullopt;
  }

  if (at(0) != 0)
    return Fault{0, {0, at(0)}};
  for (std::int64_t position = 0; position < count; ++position) {
    if (position > 0 && at(position) < at(position - 1))
      return Fault{1, {position, at(position), at(position - 1), position - 1}};
    if (at(position) > rows)
      return Fault{2, {position, at(position), rows}};
  }
  return std::nullopt;
}

void check_form(const Tensor& offsets, std::string_view name) {
  if (offsets.rank() != 1 || offsets.numel() == 0 ||
      (offsets.dtype() != DType::i64 && offsets.dtype() != DType::i32))
    fail("{} must be i32 or i64 of shape [B + 1], but is {}", name, to_string(offsets));
}

} // namespace

std::string Fault::describe(std::span<const std::string> messages) const try {
  const auto& [position, a, b, c] = numbers;
  return message >= 0 && message < std::ssize(messages)
             ? fmt::format(fmt::runtime(messages[message]), position, a, b, c)
             : fmt::format("element {} is wrong", position);
} catch (const fmt::format_error&) {
  return messages[message];
}

std::optional<Fault> find_bad_offset(const Stream& stream, const Tensor& offsets, i64 rows) {
  check_form(offsets, "offsets");
  if (offsets.device().is_cpu())
    return offsets.dtype() == DType::i64 ? first_fault<i64>(offsets, rows)
                                         : first_fault<i32>(offsets, rows);
  return find_bad_offset(stream, host_copy(stream, offsets), rows);
}

std::vector<std::string> offsets_messages(std::string_view given) {
  std::string name;
  for (const char letter : given)
    name.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  return {name + " must start at 0, but " + name + "[0] is {1}",
          name + " must never decrease, but " + name + "[{3}] is {2} and " + name + "[{0}] is {1}",
          name + " must stay within the {2} rows of the values, but " + name + "[{0}] is {1}"};
}

void validate_offsets(const Stream& stream, const Tensor& offsets, std::int64_t rows,
                      std::string_view name) {
  check_form(offsets, name);
  if (offsets.is_placeholder())
    return;
  if (const std::optional<Fault> fault = find_bad_offset(stream, offsets, rows))
    throw ArgumentError(fault->describe(offsets_messages(name)));
}

void validate_offsets(const Stream& stream, const JaggedTensor& jagged, std::string_view name) {
  const auto& [values, offsets] = jagged;
  if (values.rank() == 0)
    fail("the values that {} divides must have an axis, but are {}", name, to_string(values));
  if (offsets.defined() && offsets.device() != values.device())
    fail("{} is on {}, but its values are on {}", name, to_string(offsets.device()),
         to_string(values.device()));
  validate_offsets(stream, offsets, values.size(0), name);
}

} // namespace serra
