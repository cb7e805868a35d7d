#include "runtime/cuda/open_capture.h"

#include <atomic>

namespace serra::cuda {
namespace {

constinit std::atomic<int> open_count = 0;
constinit std::mutex open_mutex;

/// Never destroyed, as global tensors outlive other statics.
std::vector<std::shared_ptr<OpenCapture>>& open_captures() {
  static auto* captures = new std::vector<std::shared_ptr<OpenCapture>>;
  return *captures;
}

} // namespace

std::shared_ptr<OpenCapture> OpenCapture::of(const Stream& stream) {
  if (open_count == 0 || stream.device().is_cpu())
    return nullptr;
  const std::lock_guard lock(open_mutex);
  for (const auto& capture : open_captures())
    if (capture->captured_ == stream)
      return capture;
  return nullptr;
}

std::shared_ptr<OpenCapture> OpenCapture::open(const Stream& stream, CUgraph built) {
  auto capture = std::make_shared<OpenCapture>(stream, built);
  const std::lock_guard lock(open_mutex);
  open_captures().push_back(capture);
  ++open_count;
  return capture;
}

void OpenCapture::close() {
  const std::lock_guard lock(open_mutex);
  open_count -= static_cast<int>(
      std::erase_if(open_captures(), [&](const auto& capture) { return capture.get() == this; }));
}

void OpenCapture::keep(std::shared_ptr<const void> owner) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(std::move(owner));
}

} // namespace serra::cuda
