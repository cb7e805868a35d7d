#include "python/binding/framework.h"

#include "serra/runtime/cpu_team.h"
#include "serra/runtime/error.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

#include <algorithm>
#include <dlfcn.h>
#include <mutex>
#include <pthread.h>
#include <unordered_map>

namespace serra::python {
namespace {

DLDataType type_of(const detail::DTypeInfo& info) {
  return {static_cast<std::uint8_t>(info.kind), static_cast<std::uint8_t>(8 * info.bytes), 1};
}

bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

[[noreturn]] void refuse_dtype(PyObject* dtype) {
  throw ArgumentError(fmt::format("{} is not a dtype of Serra's",
                                  from_python<std::string>(own(PyObject_Str(dtype)).get())));
}

DLDeviceType type_of(Device device) {
  return device.is_cpu() ? kDLCPU : kDLCUDA;
}

Device device_of(const DLTensor& view) {
  const auto [type, index] = view.device;
  if (type == kDLCUDA)
    return Device::cuda(index);
  if (type != kDLCPU && type != kDLCUDAHost)
    throw ArgumentError("the tensor is on neither the CPU nor an NVIDIA GPU");
  return Device::cpu();
}

/// Points into `tensor`.
DLTensor view_of(const Tensor& tensor) {
  return {.data = tensor.data(),
          .device = {type_of(tensor.device()), tensor.device().index()},
          .ndim = tensor.rank(),
          .dtype = type_of(detail::info_of(tensor.dtype())),
          .shape = const_cast<i64*>(tensor.shape().begin()),
          .strides = const_cast<i64*>(tensor.strides().begin())};
}

/// Guards the allocator's blocks. It is held across a fork, so that the child finds it unlocked.
constinit std::mutex blocks_mutex;

/// Takes each block as a tensor of the framework, which orders it on the device's current stream:
/// the one that Serra was given. Neither direction needs the GIL.
class FrameworkAllocator : public Allocator {
public:
  explicit FrameworkAllocator(const DLPackExchangeAPI& exchange) : exchange_(exchange) {}

  void* allocate(std::size_t bytes, const Stream& stream) override {
    const Tensor block = Tensor::placeholder(stream.device(), DType::i8, {static_cast<i64>(bytes)});
    DLTensor like = view_of(block);
    DLManagedTensorVersioned* owner = nullptr;
    std::string reason;
    const auto note = [](void* text, const char*, const char* message) {
      *static_cast<std::string*>(text) = message;
    };
    if (exchange_.managed_tensor_allocator(&like, &owner, &reason, note) != 0)
      throw OutOfMemory(fmt::format("{}: {}", to_string(stream.device()), reason));
    void* data = static_cast<char*>(owner->dl_tensor.data) + owner->dl_tensor.byte_offset;
    const std::lock_guard lock(blocks_mutex);
    blocks_.emplace(data, owner);
    return data;
  }

  void deallocate(void* data, std::size_t, const Stream&) noexcept override {
    std::unique_lock lock(blocks_mutex);
    DLManagedTensorVersioned* owner = blocks_.extract(data).mapped();
    lock.unlock();
    owner->deleter(owner);
  }

private:
  const DLPackExchangeAPI& exchange_;
  std::unordered_map<void*, DLManagedTensorVersioned*> blocks_;
};

/// Guarded by the GIL, and never destroyed, as the interpreter is gone by then.
struct Framework {
  const DLPackExchangeAPI& exchange;
  PyObject* tensor_class;
  PyObject* thread_count;
  /// The devices whose allocator has been replaced.
  std::vector<Device> served;
};
constinit Framework* attached = nullptr;

Framework& framework() {
  if (!attached)
    throw ArgumentError("no framework is attached; import serra.torch first");
  return *attached;
}

/// Runs kernels on the OpenMP pool that the framework has loaded, if it has one. Every OpenMP
/// runtime has this entry point of GCC's.
void share_threads() {
  using Parallel = void(void (*task)(void*), void* context, unsigned threads, unsigned flags);
  static auto* const parallel = reinterpret_cast<Parallel*>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  if (parallel)
    set_cpu_team([](int threads, void (*task)(void*), void* context) {
      parallel(task, context, threads, 0);
    });
}

void check_status(int status) {
  if (status != 0)
    throw PythonError{};
}

} // namespace

void attach(PyObject* tensor_class, PyObject* thread_count) {
  if (attached)
    throw ArgumentError("a framework is already attached");
  const Object capsule = own(PyObject_GetAttrString(tensor_class, "__dlpack_c_exchange_api__"));
  const auto& exchange = *static_cast<const DLPackExchangeAPI*>(
      checked(PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api")));
  const auto [major, minor] = exchange.header.version;
  if (major != DLPACK_MAJOR_VERSION || !exchange.dltensor_from_py_object_no_sync)
    throw ArgumentError(
        fmt::format("Serra needs DLPack 1 with borrowed views, but got {}.{}", major, minor));
  const auto unlock = [] { blocks_mutex.unlock(); };
  pthread_atfork([] { blocks_mutex.lock(); }, unlock, unlock);
  share_threads();
  attached = new Framework{exchange, Py_NewRef(tensor_class), Py_NewRef(thread_count)};
}

Stream current_stream(Device device) {
  auto& [exchange, tensor_class, thread_count, served] = framework();
  if (std::ranges::count(served, device) == 0) {
    set_allocator(device, std::make_shared<FrameworkAllocator>(exchange));
    served.push_back(device);
  }
  void* native = nullptr;
  if (device.is_cpu())
    set_cpu_threads(from_python<i64>(own(PyObject_CallNoArgs(thread_count)).get()));
  else
    check_status(exchange.current_work_stream(type_of(device), device.index(), &native));
  Stream stream = Stream::wrap(device, native);
  stream.poll();
  return stream;
}

void synchronize() {
  const std::vector<Device> devices = framework().served;
  without_gil([&] { std::ranges::for_each(devices, &Device::synchronize); });
}

void read(PyObject* object, DType& value) {
  const std::optional<DType> dtype = parse_dtype(from_python<std::string>(object));
  if (!dtype)
    refuse_dtype(object);
  value = *dtype;
}

void read(PyObject* object, Tensor& value) {
  if (object == Py_None)
    return;
  if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(framework().tensor_class))) {
    PyErr_Format(PyExc_TypeError, "expected a tensor, got %R", Py_TYPE(object));
    throw PythonError{};
  }
  DLTensor view;
  check_status(framework().exchange.dltensor_from_py_object_no_sync(object, &view));
  const std::optional<DType> dtype =
      detail::find_dtype([&](const auto& info) { return type_of(info) == view.dtype; });
  if (!dtype)
    refuse_dtype(own(PyObject_GetAttrString(object, "dtype")).get());
  value = Tensor::wrap(device_of(view), static_cast<char*>(view.data) + view.byte_offset, *dtype,
                       std::span<const i64>(view.shape, view.ndim),
                       std::span<const i64>(view.strides, view.strides ? view.ndim : 0));
}

Object to_python(const Tensor& value) {
  if (!value.defined())
    return own(Py_NewRef(Py_None));
  struct Shared {
    explicit Shared(Tensor shared) : tensor(std::move(shared)) {}

    Tensor tensor;
    DLManagedTensorVersioned owner;
  };
  const DLPackExchangeAPI& exchange = framework().exchange;
  auto* shared = new Shared(value);
  shared->owner = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = shared,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Shared*>(self->manager_ctx); },
      .dl_tensor = view_of(shared->tensor)};
  void* object = nullptr;
  check_status(exchange.managed_tensor_to_py_object_no_sync(&shared->owner, &object));
  return own(static_cast<PyObject*>(object));
}

} // namespace serra::python
