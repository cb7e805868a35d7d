// Stream-ordered allocation. Memory is usable from the point in its stream where it is allocated
// to the point where it is freed. Pools keep accounts, but never hand out an address twice.

#include "runtime/sim/driver/state.h"
#include "runtime/sim/machine/lanes.h"

#include <algorithm>

using namespace serra::sim;

namespace {

const std::shared_ptr<Pool>& pool_of(State& s, CUmemoryPool handle) {
  return s.pools.at(handle, CUDA_ERROR_INVALID_VALUE);
}

uint64_t add_allocation_node(State& s, size_t size, CUdevice device, Stream& stream) {
  stream.capture->check();
  Allocation& allocation = s.allocate(Allocation::Kind::pooled, size, device, nullptr);
  allocation.ready = false;
  const auto block = std::make_shared<GraphBlock>(allocation.address());
  s.graph_blocks[block->address] = block;
  stream.capture->graph.allocated.push_back(block);
  // Nothing survives from one launch to the next.
  stream.submit({[&allocation, block] {
    allocation.ready = true;
    allocation.fill(block->address, allocation.size(), poison);
  }});
  return block->address;
}

void allocate(State& s, CUdeviceptr* pointer, size_t size, CUmemoryPool handle, Stream& stream) {
  const std::shared_ptr<Pool> pool = pool_of(s, handle);
  deref(pointer) = 0;
  if (size == 0)
    return;
  if (stream.capture) {
    *pointer = add_allocation_node(s, size, pool->device, stream);
    return;
  }
  check_unsafe_call("allocating on another stream");
  // It has no owner, as it belongs to its pool and outlives any context.
  Allocation& allocation = s.allocate(Allocation::Kind::pooled, size, pool->device, nullptr);
  const uint64_t address = *pointer = allocation.address();
  allocation.ready = false;
  s.pool_of[address] = pool;
  pool->peak = std::max(pool->peak, pool->used += size);
  const auto make_ready = [&s, address] {
    if (Allocation* alive = s.memory.find(address))
      alive->ready = true;
  };
  stream.submit({.work = make_ready, .survives_fault = true});
}

} // namespace

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* pointer, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
  return guarded([&](State& s) { allocate(s, pointer, size, pool, s.stream(stream)); });
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream handle) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    allocate(s, pointer, size, s.current_pools[stream.context().device], stream);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  return guarded([&](State& s) {
    using enum Allocation::Kind;
    Stream& stream = s.stream(handle);
    if (pointer == 0 || free_graph_block(stream, pointer))
      return;
    require(!stream.capture, "a capture can free only what a graph has allocated");
    check_unsafe_call("freeing on another stream");
    Allocation* allocation = s.memory.find(pointer);
    if (!allocation || allocation->address() != pointer || allocation->doomed ||
        (allocation->kind() != pooled && allocation->kind() != device))
      fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a device allocation", pointer);
    allocation->doomed = true;
    const auto free = [&s, pointer] {
      s.pool_of.contains(pointer) ? s.free_pooled(pointer) : s.memory.free(pointer);
    };
    stream.submit({.work = free, .survives_fault = true});
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return guarded([&](State& s) {
    const CUmemLocation location = deref(properties).location;
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
                location.id < std::ssize(device_models),
            "a pool must be of pinned memory on a device");
    if (properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE)
      fail(CUDA_ERROR_NOT_SUPPORTED, "pools cannot be shared between processes");
    deref(handle) = s.pools.add(std::make_shared<Pool>(Pool{location.id}));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return guarded([&](State& s) {
    const CUdevice device = pool_of(s, handle)->device;
    require(handle != s.default_pools[device], "a device's default pool cannot be destroyed");
    if (s.current_pools[device] == handle)
      s.current_pools[device] = s.default_pools[device];
    s.pools.remove(handle);
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  return guarded([&](State& s) {
    device_model(device);
    deref(handle) = s.default_pools[device];
  });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  return guarded([&](State& s) {
    device_model(device);
    deref(handle) = s.current_pools[device];
  });
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  return guarded([&](State& s) {
    require(pool_of(s, handle)->device == device, "the pool belongs to another device");
    s.current_pools[device] = handle;
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t) {
  return guarded([&](State& s) { pool_of(s, handle); });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return guarded([&](State& s) {
    Pool& pool = *pool_of(s, handle);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      pool.settings[attribute] = deref(static_cast<int*>(value)) != 0;
      return;
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      pool.settings[attribute] = deref(static_cast<cuuint64_t*>(value));
      return;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      require(deref(static_cast<cuuint64_t*>(value)) == 0, "a peak can only be reset to 0");
      pool.peak = pool.used;
      return;
    default:
      require(false, "the attribute cannot be set");
    }
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return guarded([&](State& s) {
    Pool& pool = *pool_of(s, handle);
    const auto answer = [&]<class T>(T result) { deref(static_cast<T*>(value)) = result; };
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      return answer(static_cast<int>(pool.settings.emplace(attribute, 1).first->second));
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return answer(pool.settings[attribute]);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return answer(pool.used);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return answer(pool.peak);
    default:
      require(false, "there is no such attribute");
    }
  });
}
