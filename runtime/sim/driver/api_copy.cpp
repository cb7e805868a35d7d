// Copies and fills, which return as early as the Driver API lets them.

#include "runtime/sim/driver/state.h"

#include <cstring>

using namespace serra::sim;

namespace {

enum class Side { host, device, either };

uint64_t address_of(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

/// Checks one end of a copy. Returns its allocation, or null for ordinary host memory.
const Allocation* check(State& s, uint64_t address, size_t size, Side side) {
  const Allocation* allocation = s.memory.find(address);
  const bool pageable = side != Side::device && !GlobalMemory::is_device_address(address);
  if (allocation ? !allocation->contains(address, size) : !pageable || address == 0)
    fail(CUDA_ERROR_INVALID_VALUE, "{} bytes at {:#x} are out of bounds: the address is {}", size,
         address, s.memory.describe(address));
  require(side != Side::host || !allocation || allocation->host_visible(),
          "a device pointer was passed as host memory");
  return allocation;
}

/// Looks memory up again when its stream gets to it, since it may have been freed meanwhile.
Allocation& live(uint64_t address) {
  Allocation* allocation = state().memory.find(address);
  if (!allocation || !allocation->ready)
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy or fill ran on {:#x}, which is {}", address,
         state().memory.describe(address));
  return *allocation;
}

CUresult copy(uint64_t to, Side to_side, uint64_t from, Side from_side, size_t size,
              CUstream handle, bool asynchronous) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    if (size == 0)
      return;
    const Allocation* target = check(s, to, size, to_side);
    const Allocation* source = check(s, from, size, from_side);
    const auto on_host = [](const Allocation* end) { return end && end->host_visible(); };
    if (!asynchronous)
      check_unsafe_call("a synchronous copy");
    const bool waits =
        !stream.capture && (!target || (!asynchronous && (on_host(target) || on_host(source))));

    // Pageable memory is staged at once, so the caller may reuse it. A graph reads it when it runs.
    const auto* first = reinterpret_cast<const std::byte*>(from);
    std::vector<std::byte> staged;
    if (!source && target && !stream.capture)
      staged.assign(first, first + size);
    stream.submit({[=, staged = std::move(staged), to_known = target != nullptr,
                    from_known = source != nullptr] {
      const std::byte* pageable = staged.empty() ? first : staged.data();
      std::memmove(to_known ? live(to).bytes(to, size) : reinterpret_cast<std::byte*>(to),
                   from_known ? live(from).bytes(from, size) : pageable, size);
    }});
    if (waits)
      stream.drain();
    stream.context().check();
  });
}

template <class T>
std::function<void()> checked_fill(State& s, CUdeviceptr to, T value, size_t count) {
  require(to % sizeof(T) == 0, "the address is not aligned to the element");
  require(count <= SIZE_MAX / sizeof(T), "the size overflows");
  const size_t size = count * sizeof(T);
  check(s, to, size, Side::device);
  return [=] {
    if (const auto byte = static_cast<uint8_t>(value); value == static_cast<T>(byte * 0x01010101U))
      return live(to).fill(to, size, byte);
    std::byte* bytes = live(to).bytes(to, size);
    for (size_t offset = 0; offset < size; offset += sizeof(T))
      std::memcpy(bytes + offset, &value, sizeof(T));
  };
}

template <class T>
CUresult fill(CUdeviceptr to, T value, size_t count, CUstream handle, bool asynchronous) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    if (count == 0)
      return;
    std::function<void()> work = checked_fill(s, to, value, count);
    const bool waits = s.memory.find(to)->host_visible() && !asynchronous;
    stream.submit({std::move(work)});
    if (waits)
      stream.drain();
    stream.context().check();
  });
}

} // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(to, Side::either, from, Side::either, size, nullptr, false);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(to, Side::either, from, Side::either, size, stream, true);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(to, Side::device, address_of(from), Side::host, size, nullptr, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(to, Side::device, address_of(from), Side::host, size, stream, true);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(address_of(to), Side::host, from, Side::device, size, nullptr, false);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(address_of(to), Side::host, from, Side::device, size, stream, true);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(to, Side::device, from, Side::device, size, nullptr, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(to, Side::device, from, Side::device, size, stream, true);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(to, value, count, nullptr, false);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream, true);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return fill(to, value, count, nullptr, false);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return fill(to, value, count, stream, true);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill(to, value, count, nullptr, false);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream, true);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* parameters,
                              CUcontext context) {
  return guarded([&](State& s) {
    const CUDA_MEMSET_NODE_PARAMS& p = deref(parameters);
    CUgraphNode& added = deref(node);
    if (!context)
      fail(CUDA_ERROR_INVALID_CONTEXT, "a memset node needs a context");
    require(p.width > 0 && p.height > 0, "the memset is empty");
    require(p.elementSize == 1 || p.elementSize == 2 || p.elementSize == 4,
            "an element has 1, 2 or 4 bytes");
    if (p.height > 1)
      fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator's memset nodes have one row");
    added = add_node(graph, dependencies, count,
                     p.elementSize == 1   ? checked_fill<uint8_t>(s, p.dst, p.value, p.width)
                     : p.elementSize == 2 ? checked_fill<uint16_t>(s, p.dst, p.value, p.width)
                                          : checked_fill<uint32_t>(s, p.dst, p.value, p.width));
  });
}
