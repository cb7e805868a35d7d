// oneTBB, and a way to give it work that ThreadSanitizer can follow.
//
// The sanitizer sees oneTBB's headers but not its library, and so not what orders their accesses.
// The headers are hidden from it too, and each hand-off says what oneTBB promises.
#pragma once

#ifdef __has_feature
#if __has_feature(thread_sanitizer) && defined(__clang__)
#define SERRA_THREAD_SANITIZER
#endif
#endif

#ifdef SERRA_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#pragma clang attribute push(__attribute__((no_sanitize("thread"))), apply_to = function)
#endif

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

namespace serra::cpu {

/// Calls `give` with a stand-in for `task`, which any threads may run until `give` returns.
void hand_off(const auto& task, const auto& give) {
#ifdef SERRA_THREAD_SANITIZER
  char begun = 0, ended = 0;
  __tsan_release(&begun);
  give([&]() __attribute__((no_sanitize("thread"))) {
    __tsan_acquire(&begun);
    task();
    __tsan_release(&ended);
  });
  __tsan_acquire(&ended);
#else
  give(task);
#endif
}

} // namespace serra::cpu

#ifdef SERRA_THREAD_SANITIZER
#pragma clang attribute pop
#endif
