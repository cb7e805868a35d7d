#include "graph/lib/onnx/file/messages.h"

#include "runtime/lib/file.h"
#include "support/parse.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>

namespace serra::graph::onnx {
namespace {

std::vector<std::byte> packed(const ProtobufCMessage& message) {
  std::vector<std::byte> bytes(protobuf_c_message_get_packed_size(&message));
  protobuf_c_message_pack(&message, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

std::uintptr_t stack_position() {
  return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
}

std::uint64_t number_in(const std::string& key, const std::string& text) {
  if (const auto number = parse_number<std::uint64_t>(text))
    return *number;
  fail("the {} of its external data is {}, which is no number", key, quote(text));
}

/// Where a location leads, which must be inside the model's folder. A model that is a link has two.
std::filesystem::path resolve(const std::filesystem::path& model,
                              const std::filesystem::path& location) {
  const auto leaves = [](const std::filesystem::path& path) {
    return path.is_absolute() || std::ranges::count(path, "..") > 0;
  };
  if (!leaves(location)) {
    std::filesystem::path file = canonical(model.parent_path() / location);
    if (!leaves(file.lexically_relative(canonical(model.parent_path()))) ||
        file.parent_path() == canonical(model).parent_path())
      return file;
  }
  fail("its external data {} is outside the model's folder", quote(location.string()));
}

Tensor read_external(const Onnx__TensorProto& message, DType dtype, const Dims& shape,
                     std::uint64_t bytes, const std::optional<std::filesystem::path>& source) {
  std::string location;
  std::uint64_t offset = 0;
  for (const auto* entry : std::span(message.external_data, message.n_external_data)) {
    const std::string key = text_of(entry->key), value = text_of(entry->value);
    if (key == "location")
      location = value;
    else if (key == "offset")
      offset = number_in(key, value);
    else if (key == "length" && number_in(key, value) != bytes)
      fail("its external data has {} bytes, but its shape needs {}", value, bytes);
    else if (key != "length" && key != "checksum" && key != "basepath")
      fail("its external data has the unknown key {}", quote(key));
  }
  if (!source)
    fail("its data is in the file {}, and a model in memory has no folder", quote(location));
  try {
    const File file(AT_FDCWD, resolve(*source, location), O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    const struct stat status = file.status();
    const auto size = static_cast<std::uint64_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || offset > size || bytes > size - offset)
      fail("its external data {} is not a file with {} bytes from {} on", quote(location), bytes,
           offset);
    Tensor tensor = Tensor::empty(Device::cpu(), dtype, shape);
    file.read(tensor.data(), bytes, offset);
    return tensor;
  } catch (const std::system_error& error) {
    fail("cannot read its external data {}: {}", quote(location), error.code().message());
  }
}

/// Every type but f32 and i64 is kept in the low bytes of a list of i32.
template <class T>
Tensor from_list(std::span<T> list, DType dtype, const Dims& shape, std::uint64_t bytes) {
  const std::size_t width = size_of(dtype);
  if (list.size() * width != bytes)
    fail("it has {} elements, but its shape is {}", list.size(), to_string(shape));
  Tensor tensor = Tensor::empty(Device::cpu(), dtype, shape);
  for (std::size_t at = 0; at < list.size(); ++at)
    std::memcpy(static_cast<char*>(tensor.data()) + at * width, &list[at], width);
  return tensor;
}

} // namespace

Unpacked::Unpacked(const ProtobufCMessageDescriptor& kind, std::span<const std::byte> bytes)
    : budget_(16 * bytes.size() + (64 << 20)), stack_top_(stack_position()),
      message_(protobuf_c_message_unpack(&kind, &allocator_, bytes.size(),
                                         reinterpret_cast<const std::uint8_t*>(bytes.data()))) {
  if (!message_)
    fail("it is damaged, cut short, nested too deep, or not an ONNX model");
}

Unpacked::Unpacked(const ProtobufCMessageDescriptor& kind, const ProtobufCMessage& message)
    : Unpacked(kind, packed(message)) {}

Unpacked::~Unpacked() {
  protobuf_c_message_free_unpacked(message_, &allocator_);
}

void* Unpacked::allocate(void* self, std::size_t bytes) {
  // The parser recurses with no limit of its own, but it allocates at each level.
  constexpr std::uintptr_t most_stack = 96 << 10;
  Unpacked& owner = *static_cast<Unpacked*>(self);
  if (bytes > owner.budget_ || stack_position() + most_stack < owner.stack_top_)
    return nullptr;
  owner.budget_ -= bytes;
  // A tensor may keep a large block, and kernels read whole cache lines best.
  void* block = nullptr;
  return posix_memalign(&block, bytes < 1024 ? 16 : 64, bytes) == 0 ? block : nullptr;
}

void Unpacked::deallocate(void* self, void* block) {
  if (!static_cast<Unpacked*>(self)->released_.contains(block))
    std::free(block);
}

std::shared_ptr<void> Unpacked::release(void* block) {
  released_.insert(block);
  return {block, std::free};
}

Tensor read_tensor(const Onnx__TensorProto& message, DType dtype, Unpacked& owner,
                   const std::optional<std::filesystem::path>& source) {
  const Dims shape(std::span<const i64>(message.dims, message.n_dims));
  const std::uint64_t bytes =
      Tensor::placeholder(Device::cpu(), dtype, shape).numel() * size_of(dtype);
  if (message.data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
    return read_external(message, dtype, shape, bytes, source);
  if (message.data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT)
    fail("its data_location is unknown");
  if (const auto& [length, data] = message.raw_data; length > 0) {
    if (length != bytes)
      fail("it has {} bytes, but {}{} needs {}", length, to_string(dtype), to_string(shape), bytes);
    return Tensor::wrap(Device::cpu(), data, dtype, shape, {}, owner.release(data));
  }
  if (dtype == DType::f32)
    return from_list(std::span(message.float_data, message.n_float_data), dtype, shape, bytes);
  if (dtype == DType::i64)
    return from_list(std::span(message.int64_data, message.n_int64_data), dtype, shape, bytes);
  return from_list(std::span(message.int32_data, message.n_int32_data), dtype, shape, bytes);
}

} // namespace serra::graph::onnx
