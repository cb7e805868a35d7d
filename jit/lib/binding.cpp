#include "jit/lib/binding.h"

#include "support/fail.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace serra::jit {
namespace {

constexpr int max_stages = 8;
constexpr int max_warps = 32;

std::uint64_t bits_of(const Literal& number, DType dtype) {
  auto narrowed = static_cast<float>(number.real());
  switch (dtype) {
  case DType::f16:
    return f16(narrowed).bits;
  case DType::bf16:
    return bf16(narrowed).bits;
  case DType::f32:
    return std::bit_cast<std::uint32_t>(narrowed);
  case DType::f64:
    return std::bit_cast<std::uint64_t>(number.real());
  case DType::f8e4m3:
    return f8e4m3(narrowed).bits;
  case DType::f8e5m2:
    return f8e5m2(narrowed).bits;
  default:
    return number.integer();
  }
}

bool overflows(double number, DType dtype) {
  if (is_fp8(dtype))
    return std::abs(number) > Literal::highest(dtype).real();
  return bits_of(std::abs(number), dtype) == bits_of(Literal::infinity(dtype), dtype);
}

using Classify = TensorClass (*)(const Tensor&);

class Binder {
public:
  Binder(Binding& binding, const Signature& signature, std::optional<Device> device, bool planned)
      : binding_(binding), signature_(signature), device_(device), planned_(planned) {}

  void bind(std::size_t position, const LaunchArgument& argument) {
    position_ = position;
    const Parameter& parameter = signature_.parameters[position];
    switch (parameter.kind) {
    case Parameter::Kind::constant: {
      const Literal& number = number_for(parameter, argument);
      DType dtype = parameter.dtype.value_or(number.dtype());
      binding_.key.push_back(static_cast<std::uint64_t>(dtype));
      binding_.key.push_back(is_floating(dtype) ? std::bit_cast<std::uint64_t>(number.real())
                                                : static_cast<std::uint64_t>(number.integer()));
      return;
    }
    case Parameter::Kind::scalar: {
      const Literal& number = number_for(parameter, argument);
      if (is_floating(*parameter.dtype) && std::isfinite(number.real()) &&
          overflows(number.real(), *parameter.dtype))
        refuse("{} does not fit {}", number.real(), to_string(*parameter.dtype));
      return binding_.slots.push_back(bits_of(number, *parameter.dtype));
    }
    case Parameter::Kind::stride: {
      const i64 stride = number_for({parameter.kind, DType::i64}, argument).integer();
      binding_.key.push_back(TensorClass::of_stride(stride).packed());
      return binding_.slots.push_back(stride);
    }
    case Parameter::Kind::dense:
      return bind_view(*expect<const Tensor*>(argument, "a Tensor"), parameter.dtype);
    case Parameter::Kind::offsets:
      return bind_view(*expect<const Tensor*>(argument, "a Tensor"), parameter.dtype,
                       TensorClass::of_offsets);
    case Parameter::Kind::pointer: {
      const Tensor& tensor = *expect<const Tensor*>(argument, "a Tensor");
      return bind_address(tensor, parameter.dtype, TensorClass::of_pointer);
    }
    case Parameter::Kind::jagged:
      return bind_jagged(*expect<const JaggedTensor*>(argument, "a JaggedTensor"), parameter.dtype);
    case Parameter::Kind::dense_list: {
      auto tensors = expect<std::span<const Tensor>>(argument, "a vector of Tensors");
      binding_.key.push_back(tensors.size());
      for (const Tensor& tensor : tensors)
        bind_view(tensor, parameter.dtype);
    }
    }
  }

private:
  template <class... Arguments>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Arguments...> format,
                                                     Arguments&&... arguments) const {
    fail("kernel '{}', argument {}: {}", signature_.name, position_,
         fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  template <class T>
  const T& expect(const LaunchArgument& argument, std::string_view wanted) const {
    if (const T* value = std::get_if<T>(&argument.value()))
      return *value;
    constexpr std::array kinds = {"a number", "a Tensor", "a JaggedTensor", "a vector of Tensors"};
    refuse("expected {}, got {}", wanted, kinds[argument.value().index()]);
  }

  const Literal& number_for(const Parameter& parameter, const LaunchArgument& argument) const {
    const auto& number = expect<Literal>(argument, "a number");
    if (!parameter.dtype || number.dtype() == parameter.dtype || number.fits(*parameter.dtype))
      return number;
    refuse_number(parameter, number);
  }

  [[noreturn, gnu::noinline]] void refuse_number(const Parameter& parameter,
                                                 const Literal& number) const {
    if (is_floating(number.dtype()))
      refuse("expected {}, got the float {}", to_string(*parameter.dtype), number.real());
    refuse("{} does not fit {}", number.integer(), to_string(*parameter.dtype));
  }

  [[noreturn, gnu::noinline]] void refuse_tensor(const Tensor& tensor,
                                                 std::optional<DType> dtype) const {
    if (!tensor.defined())
      refuse("the tensor is undefined");
    if (dtype && tensor.dtype() != *dtype)
      refuse("expected {}, got {}", to_string(*dtype), to_string(tensor));
    if (tensor.is_placeholder())
      refuse("{} is a placeholder, which has no memory", to_string(tensor));
    refuse("expected a tensor on {}, got {}", to_string(device_.value_or(Device())),
           to_string(tensor));
  }

  void bind_address(const Tensor& tensor, std::optional<DType> dtype, Classify classify) {
    if (!tensor.defined() || (dtype && tensor.dtype() != *dtype) ||
        (device_ && (tensor.is_placeholder() || tensor.device() != *device_)))
      refuse_tensor(tensor, dtype);
    binding_.tensors.push_back(&tensor);
    binding_.key.push_back(classify(tensor).packed());
    binding_.slots.push_back(reinterpret_cast<std::uintptr_t>(tensor.data()));
  }

  void bind_view(const Tensor& tensor, std::optional<DType> dtype,
                 Classify classify = TensorClass::of) {
    bind_address(tensor, dtype, classify);
    // So few words are copied faster one by one than by a call.
    for (const Dims* dims : {&tensor.shape(), &tensor.strides()})
      for (const i64 number : *dims)
        binding_.slots.push_back(number);
  }

  void bind_jagged(const JaggedTensor& jagged, std::optional<DType> dtype) {
    bind_view(jagged.values, dtype);
    bind_view(jagged.offsets, std::nullopt, TensorClass::of_offsets);
    const Tensor& offsets = jagged.offsets;
    if (jagged.values.rank() == 0)
      refuse("jagged values need an axis of rows, got {}", to_string(jagged.values));
    if (offsets.rank() != 1 || offsets.numel() == 0 ||
        (offsets.dtype() != DType::i32 && offsets.dtype() != DType::i64))
      refuse("offsets must be i32 or i64 of shape [B + 1], got {}", to_string(offsets));
    if (planned_ || !device_ || !device_->is_cpu())
      return;
    try {
      validate_offsets(*device_, jagged);
    } catch (const ArgumentError& error) {
      refuse("{}", error.what());
    }
  }

  Binding& binding_;
  const Signature& signature_;
  std::optional<Device> device_;
  bool planned_;
  std::size_t position_ = 0;
};

} // namespace

TensorClass TensorClass::unpacked(std::uint64_t word) {
  const auto bits = [&](int first, int count) {
    return static_cast<std::uint8_t>(word >> first & ((1 << count) - 1));
  };
  return {static_cast<DType>(bits(0, 4)),
          bits(4, 4),
          bits(8, 1) != 0,
          bits(9, 1) != 0,
          bits(10, 8),
          bits(18, 8)};
}

TensorClass TensorClass::of_pointer(const Tensor& tensor) {
  return {tensor.dtype(), 0, reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0};
}

TensorClass TensorClass::of(const Tensor& tensor) {
  TensorClass result = of_pointer(tensor);
  const i64 bytes = size_of(result.dtype);
  auto is_aligned = [&](i64 elements) { return (elements * bytes & (alignment - 1)) == 0; };
  result.rank = tensor.rank();
  result.width_aligned = result.rank >= 2 && is_aligned(tensor.shape()[result.rank - 1]);
  for (int axis = result.rank; axis-- > 0;) {
    const i64 stride = tensor.strides()[axis];
    result.unit_strides = result.unit_strides * 2 + (stride == 1);
    result.aligned_strides = result.aligned_strides * 2 + is_aligned(stride);
  }
  // Packed rows of such a width are misaligned whatever the outer strides are, and those may be
  // multiples of a number of rows.
  if (result.rank > 2 && !result.width_aligned && tensor.strides()[result.rank - 1] == 1 &&
      std::ranges::count(tensor.strides(), tensor.shape()[result.rank - 1]) > 0)
    result.aligned_strides = 0;
  return result;
}

TensorClass TensorClass::of_offsets(const Tensor& tensor) {
  TensorClass result = of(tensor);
  result.aligned = false;
  return result;
}

Binding::Binding(const Signature& signature, const LaunchOptions& options,
                 std::span<const LaunchArgument> arguments, std::optional<Device> device,
                 bool planned) {
  if (arguments.size() != signature.parameters.size())
    fail("kernel '{}' takes {} arguments, got {}", signature.name, signature.parameters.size(),
         arguments.size());
  if (options.warps > max_warps ||
      !std::has_single_bit(static_cast<unsigned>(std::max(options.warps, 0))))
    fail("kernel '{}': warps must be a power of two up to {}, got {}", signature.name, max_warps,
         options.warps);
  if (options.stages < 1 || options.stages > max_stages)
    fail("kernel '{}': stages must be 1 to {}, got {}", signature.name, max_stages, options.stages);
  key.reserve(usual_key);
  slots.reserve(usual_slots);
  tensors.reserve(usual_key);
  key.push_back(options.warps | options.stages << 8 | options.allow_tf32 << 16);
  Binder binder(*this, signature, device, planned);
  for (std::size_t position = 0; position < arguments.size(); ++position)
    binder.bind(position, arguments[position]);
}

} // namespace serra::jit
