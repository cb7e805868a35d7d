#include "jit/lib/autotune/sandbox.h"

#include "runtime/lib/layout.h"

#include <algorithm>

namespace serra::jit {
namespace {

/// Copies lie as their originals do relative to this, so they load the same sectors and lines.
constexpr std::uintptr_t alignment = 256;

std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

std::pair<std::uintptr_t, std::uintptr_t> reach_of(const Use& use) {
  const Buffer& buffer = use.tensor->buffer();
  if (use.is_pointer)
    return {address_of(buffer.data()), address_of(buffer.data()) + buffer.size()};
  return {address_of(use.tensor->data()), address_of(use.tensor->data()) + byte_span(*use.tensor)};
}

} // namespace

Sandbox::Sandbox(const Stream& stream, std::span<const Use> uses) : stream_(stream) {
  std::vector<Region> reaches;
  for (const Use& use : uses)
    if (const auto [begin, end] = reach_of(use); begin < end)
      reaches.push_back({begin, end, use.access});
  std::ranges::sort(reaches, {}, &Region::begin);
  for (const Region& reach : reaches) {
    if (regions_.empty() || reach.begin >= regions_.back().end)
      regions_.push_back(reach);
    Region& region = regions_.back();
    region.end = std::max(region.end, reach.end);
    region.access.reads |= reach.access.reads;
    region.access.writes |= reach.access.writes;
  }
  std::erase_if(regions_, [](const Region& region) { return !region.access.writes; });

  for (Region& region : regions_) {
    const auto bytes = static_cast<i64>(region.end - region.begin);
    region.original =
        Tensor::wrap(stream.device(), reinterpret_cast<void*>(region.begin), DType::i8, {bytes});
    const Buffer room(stream, bytes + alignment);
    region.copy = Tensor::view(room, DType::i8, {bytes},
                               (region.begin - address_of(room.data())) % alignment);
  }
  for (const Use& use : uses) {
    const auto [begin, end] = reach_of(use);
    const auto region = std::ranges::upper_bound(regions_, begin, {}, &Region::end);
    if (begin == end || region == regions_.end() || begin < region->begin)
      continue;
    Tensor& tensor = *use.tensor;
    const std::uintptr_t moved =
        address_of(region->copy.data()) + (address_of(tensor.data()) - region->begin);
    tensor = Tensor::wrap(stream.device(), reinterpret_cast<void*>(moved), tensor.dtype(),
                          tensor.shape(), tensor.strides());
  }
}

void Sandbox::restore() const {
  for (const Region& region : regions_)
    if (region.access.reads)
      copy(stream_, region.copy, region.original);
}

void Sandbox::poison() const {
  constexpr i64 chunk = 1 << 22;
  restore();
  for (const Region& region : regions_) {
    if (region.access.reads)
      continue;
    const i64 bytes = region.copy.numel();
    const Tensor ones = Tensor::full(stream_, DType::i8, {std::min(bytes, chunk)}, -1);
    for (i64 begin = 0; begin < bytes; begin += chunk) {
      const i64 end = std::min(begin + chunk, bytes);
      copy(stream_, region.copy.slice(0, begin, end), ones.slice(0, 0, end - begin));
    }
  }
}

} // namespace serra::jit
