// Device, managed and page-locked allocations, and questions about pointers.

#include "runtime/sim/driver/state.h"

using namespace serra::sim;
using Kind = Allocation::Kind;

namespace {

uint64_t address_of(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

CUresult allocate(Kind kind, CUdeviceptr* pointer, size_t size) {
  return guarded([&](State& s) {
    Context& context = s.current();
    check_unsafe_call("allocating");
    require(pointer && size > 0, "the pointer is null, or the size is 0");
    *pointer = s.allocate(kind, size, context.device, &context).address();
  });
}

bool is_start(State& s, uint64_t address, Kind kind) {
  const Allocation* allocation = s.memory.find(address);
  return allocation && allocation->address() == address && allocation->kind() == kind;
}

/// Waits for the device first, as queued work may still use the memory.
void release(State& s, uint64_t address) {
  check_unsafe_call("freeing");
  s.drain();
  s.memory.free(address);
  s.current();
}

const Allocation& holder(State& s, uint64_t address, CUresult status = CUDA_ERROR_INVALID_VALUE) {
  const Allocation* allocation = s.memory.find(address);
  if (!allocation)
    fail(status, "{:#x} is {}", address, s.memory.describe(address));
  return *allocation;
}

} // namespace

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return allocate(Kind::device, pointer, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* pointer, size_t size, unsigned flags) {
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
    return guarded([](State&) { require(false, "the flags are unknown"); });
  return allocate(Kind::managed, pointer, size);
}

/// Advice moves no pages here, so it is only checked.
#if CUDA_VERSION >= 13000
CUresult cuMemAdvise(CUdeviceptr pointer, size_t size, CUmem_advise, CUmemLocation) {
#else
CUresult cuMemAdvise(CUdeviceptr pointer, size_t size, CUmem_advise, CUdevice) {
#endif
  return guarded([&](State& s) {
    const Allocation& allocation = holder(s, pointer);
    require(allocation.kind() == Kind::managed &&
                size <= allocation.address() + allocation.size() - pointer,
            "the range is not within one managed allocation");
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return guarded([&](State& s) {
    s.current();
    if (pointer == 0)
      return;
    check_unsafe_call("freeing");
    if (free_graph_block(s.stream(nullptr), pointer))
      return s.drain();
    if (is_start(s, pointer, Kind::pooled) && !s.memory.find(pointer)->doomed) {
      s.drain();
      return s.free_pooled(pointer);
    }
    if (!is_start(s, pointer, Kind::device) && !is_start(s, pointer, Kind::managed))
      fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a device allocation", pointer);
    release(s, pointer);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return guarded([&](State& s) {
    Context& context = s.current();
    require(flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                      CU_MEMHOSTALLOC_WRITECOMBINED),
            "a flag is unknown");
    check_unsafe_call("allocating");
    deref(pointer) = nullptr;
    if (size == 0)
      return;
    Allocation& allocation = s.memory.allocate(Kind::pinned, size, context.device);
    allocation.owner = &context;
    *pointer = reinterpret_cast<void*>(allocation.address());
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) {
  return cuMemHostAlloc(pointer, size, 0);
}

CUresult cuMemFreeHost(void* pointer) {
  return guarded([&](State& s) {
    s.current();
    require(!pointer || is_start(s, address_of(pointer), Kind::pinned),
            "the pointer is not the start of a page-locked allocation");
    release(s, address_of(pointer));
  });
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned) {
  return guarded([&](State& s) {
    Context& context = s.current();
    require(pointer && size > 0 && !GlobalMemory::is_device_address(address_of(pointer)),
            "the range is empty, or not in host memory");
    if (s.memory.overlaps(address_of(pointer), size))
      fail(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "part of the range is already page-locked");
    s.memory.allocate(Kind::registered, size, context.device, pointer).owner = &context;
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return guarded([&](State& s) {
    s.current();
    if (!is_start(s, address_of(pointer), Kind::registered))
      fail(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the pointer was not registered");
    release(s, address_of(pointer));
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* device_pointer, void* pointer, unsigned flags) {
  return guarded([&](State& s) {
    s.current();
    require(flags == 0 && !holder(s, address_of(pointer)).on_device(),
            "the flags are not 0, or the memory is not page-locked");
    deref(device_pointer) = address_of(pointer);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return guarded([&](State& s) {
    const CUdevice device = s.current().device;
    deref(total) = device_model(device).memory_bytes;
    deref(free) = *total - s.memory.bytes_on(device);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr pointer) {
  return guarded([&](State& s) {
    s.current();
    const Allocation& allocation = holder(s, pointer, CUDA_ERROR_NOT_FOUND);
    if (base)
      *base = allocation.address();
    if (size)
      *size = allocation.size();
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return guarded([&](State& s) {
    const Allocation& allocation = holder(s, pointer);
    const auto answer = [&]<class T>(T value) { deref(static_cast<T*>(data)) = value; };
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer(allocation.owner);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer(allocation.on_device() ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      require(allocation.host_visible(), "the host cannot reach device memory");
      return answer(pointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer(pointer);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer(int{allocation.kind() == Kind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(allocation.device());
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer(allocation.address());
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer(allocation.size());
    default:
      fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not have this pointer attribute");
    }
  });
}
