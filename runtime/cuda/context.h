// A GPU's primary context, which Serra shares with the CUDA runtime and its users.
#pragma once

#include "runtime/cuda/driver.h"

#include <atomic>
#include <cstdint>

namespace serra::cuda {

/// One for each device, made on first use and never destroyed.
class SERRA_TEST_API Context {
public:
  static Context& of(Device device);

  Device device() const { return device_; }
  const Driver& driver() const { return driver_; }
  const Driver::Api& api() const { return driver_.api(); }
  CUcontext handle() const { return handle_; }

  void check(CUresult status, const char* call) const {
    if (status != CUDA_SUCCESS) [[unlikely]]
      raise(status, call);
  }
  [[noreturn]] void raise(CUresult status, std::string_view what) const;

  /// Counts resets. Handles made in an earlier epoch no longer exist.
  std::uint64_t epoch() const { return epoch_.load(std::memory_order_acquire); }
  void reset();

  /// For destructors: calls `destroy` in this context, unless what was made in `epoch` has gone
  /// already. It can fail only after a fault, which the next checked call reports anyway.
  void release(std::uint64_t epoch, auto destroy) const noexcept {
    if (epoch != this->epoch() || !Driver::running() ||
        api().cuCtxPushCurrent(handle_) != CUDA_SUCCESS)
      return;
    destroy(api());
    pop();
  }

private:
  friend class Current;
  explicit Context(Device device);
  void pop() const noexcept;

  Device device_;
  const Driver& driver_;
  CUcontext handle_ = nullptr;
  std::atomic<std::uint64_t> epoch_ = 0;
};

/// Makes a context current on this thread for a scope, then restores the caller's.
class SERRA_TEST_API Current {
public:
  explicit Current(const Context& context);
  explicit Current(Device device) : Current(Context::of(device)) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

  const Context& context() const { return context_; }
  const Driver::Api& api() const { return context_.api(); }
  void check(CUresult status, const char* call) const { context_.check(status, call); }

private:
  const Context& context_;
  bool pushed_ = false;
};

} // namespace serra::cuda
