#include "runtime/cpu/write_stream.h"

#include "support/cpus.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace serra::cpu {
namespace {

constexpr std::size_t line = WriteStream::line;

/// About the part of a last-level cache that one group of cores can use.
constinit std::atomic<std::int64_t> least_bytes = 32 << 20;

#ifdef __SSE2__
[[SERRA_WIDE_VECTORS]] void stream_wide(__m256i* to, const __m256i* from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes / sizeof *to; ++at)
    _mm256_stream_si256(to + at, _mm256_load_si256(from + at));
}

void stream_lines(std::byte* to, const std::byte* from, std::size_t bytes) {
  static const bool is_wide = Cpu::host_has_wide_vectors();
  if (is_wide)
    return stream_wide(reinterpret_cast<__m256i*>(to), reinterpret_cast<const __m256i*>(from),
                       bytes);
  for (std::size_t at = 0; at < bytes; at += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_load_si128(reinterpret_cast<const __m128i*>(from + at)));
}

void fence() {
  _mm_sfence();
}
#else
void stream_lines(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void fence() {}
#endif

std::size_t within_line(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % line;
}

} // namespace

void WriteStream::make_room(WriteStream* stream, std::byte* next) {
  std::byte *to = stream->begin, *const end = stream->end;
  const std::byte* from = stream->buffer.data() + within_line(to);
  // The rest of a line that is only partly pending may be another thread's.
  if (const std::size_t head = std::min<std::size_t>((line - within_line(to)) % line, end - to)) {
    std::memcpy(to, from, head);
    to += head;
    from += head;
  }
  const std::size_t whole = (end - to) / line * line;
  stream_lines(to, from, whole);
  to += whole;
  from += whole;
  if (next == end) {
    std::memmove(stream->buffer.data(), from, line);
    stream->begin = to;
    return;
  }
  if (to != end)
    std::memcpy(to, from, end - to);
  stream->begin = stream->end = next;
}

void WriteStream::finish() {
  make_room(this, nullptr);
  fence();
}

std::int64_t least_streamed_bytes() {
  return least_bytes.load(std::memory_order_relaxed);
}

void set_least_streamed_bytes(std::int64_t bytes) {
  least_bytes = bytes;
}

} // namespace serra::cpu
