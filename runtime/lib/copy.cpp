// Moving elements between tensors. The runtime has no kernels, so strides are undone on the host.

#include "runtime/cuda/queue.h"
#include "runtime/lib/copy_guard.h"
#include "runtime/lib/layout.h"

#include <cstring>

namespace serra {
namespace {

/// Two tensors of one shape, as runs of elements that are adjacent in both.
class Runs {
public:
  Runs(const Tensor& destination, const Tensor& source)
      : destination_(destination), source_(source), outer_rank_(source.rank()) {
    for (; outer_rank_ > 0; --outer_rank_) {
      const int axis = outer_rank_ - 1;
      if (source.size(axis) != 1 &&
          (source.stride(axis) != length_ || destination.stride(axis) != length_))
        break;
      length_ *= source.size(axis);
    }
  }

  std::int64_t count() const { return source_.numel() / length_; }

  /// Calls `move(to, from, bytes)` for each run.
  void for_each(const auto& move) const {
    visit(0, static_cast<char*>(destination_.data()), static_cast<char*>(source_.data()), move);
  }

private:
  void visit(int axis, char* to, const char* from, const auto& move) const {
    const std::int64_t bytes = size_of(source_.dtype());
    if (axis == outer_rank_)
      return move(to, from, length_ * bytes);
    for (std::int64_t index = 0; index < source_.size(axis); ++index)
      visit(axis + 1, to + index * destination_.stride(axis) * bytes,
            from + index * source_.stride(axis) * bytes, move);
  }

  const Tensor& destination_;
  const Tensor& source_;
  int outer_rank_;
  std::int64_t length_ = 1;
};

void copy_on_host(const Tensor& destination, const Tensor& source) {
  Runs(destination, source).for_each([](char* to, const char* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  });
}

/// Queues one driver call for each run.
void queue_runs(const Stream& stream, const Tensor& destination, const Tensor& source) {
  using cuda::device_pointer;
  const cuda::Current current(stream.device());
  CUstream queue = cuda::queue_of(stream);
  Runs(destination, source).for_each([&](char* to, const char* from, std::size_t bytes) {
    if (source.device().is_cpu())
      SERRA_CUDA_CALL(current, cuMemcpyHtoDAsync, device_pointer(to), from, bytes, queue);
    else if (destination.device().is_cpu())
      SERRA_CUDA_CALL(current, cuMemcpyDtoHAsync, to, device_pointer(from), bytes, queue);
    else
      SERRA_CUDA_CALL(current, cuMemcpyDtoDAsync, device_pointer(to), device_pointer(from), bytes,
                      queue);
  });
}

void transfer(const Stream& stream, const Tensor& destination, const Tensor& source) {
  queue_runs(stream, destination, source);
  stream.synchronize();
}

void download(const Stream& stream, const Tensor& destination, const Tensor& source) {
  // A driver call takes about as long as moving this much, so short runs come with their gaps.
  constexpr std::int64_t bytes_per_call = 64 << 10;
  const std::int64_t runs = Runs(destination, source).count();
  if (runs == 1 || runs < byte_span(source) / bytes_per_call)
    return transfer(stream, destination, source);
  const Dims span{byte_span(source) / size_of(source.dtype())};
  const Tensor staged = Tensor::empty(Device::cpu(), source.dtype(), span);
  transfer(stream, staged, source.as_strided(span, {1}));
  copy_on_host(destination, staged.as_strided(source.shape(), source.strides()));
}

void upload(const Stream& stream, const Tensor& destination, const Tensor& source) {
  if (source.is_contiguous())
    return transfer(stream, destination, source);
  const Tensor staged = Tensor::empty(Device::cpu(), source.dtype(), source.shape());
  copy_on_host(staged, source);
  transfer(stream, destination, staged);
}

} // namespace

CopyGuard& copy_guard() {
  thread_local constinit CopyGuard guard = nullptr;
  return guard;
}

void copy(const Stream& stream, const Tensor& destination, const Tensor& source) {
  if (copy_guard())
    copy_guard()(destination, source);
  require_memory(destination, "the destination of a copy");
  require_memory(source, "the source of a copy");
  const Device to = destination.device();
  const Device from = source.device();
  const auto refuse = [&](std::string_view reason) {
    fail("cannot copy {} to {}: {}", to_string(source), to_string(destination), reason);
  };
  if (destination.dtype() != source.dtype() || destination.shape() != source.shape())
    refuse("their dtypes and shapes must match");
  if (overlaps(destination, source))
    refuse("they overlap");
  if (overlaps_itself(destination))
    refuse("the destination overlaps itself");
  if (source.numel() == 0)
    return;
  if (to.is_cpu() && from.is_cpu())
    return copy_on_host(destination, source);
  if (stream.device().is_cpu() || (stream.device() != to && stream.device() != from))
    refuse(fmt::format("the stream belongs to {}", to_string(stream.device())));

  if (to.is_cpu())
    return download(stream, destination, source);
  if (from.is_cpu())
    return upload(stream, destination, source);
  if (to == from && destination.is_contiguous() && source.is_contiguous())
    return queue_runs(stream, destination, source);

  const auto stream_of = [&](Device device) {
    if (device == stream.device())
      return stream;
    device.synchronize();
    return Stream(device);
  };
  const Tensor staged = Tensor::empty(Device::cpu(), source.dtype(), source.shape());
  download(stream_of(from), staged, source);
  upload(stream_of(to), destination, staged);
}

Tensor host_copy(const Stream& stream, const Tensor& tensor) {
  Tensor copied = Tensor::empty({}, tensor.dtype(), tensor.shape());
  copy(stream, copied, tensor);
  return copied;
}

Tensor Tensor::to(const Stream& stream) const {
  if (!defined() || stream.device() == device_)
    return *this;
  if (is_placeholder())
    return placeholder(stream.device(), dtype_, shape_);
  Tensor result = empty(stream, dtype_, shape_);
  device_.synchronize();
  copy(stream.device().is_cpu() ? Stream(device_) : stream, result, *this);
  return result;
}

} // namespace serra
