// A mutex that a forked child always finds unlocked.
#pragma once

#include <mutex>
#include <pthread.h>

namespace serra {

/// One mutex for each `Tag`, held across fork() and never destroyed. Its holder must not take
/// another of these, as fork takes them all in no fixed order.
template <class Tag>
std::mutex& fork_safe_mutex() {
  static std::mutex* mutex = nullptr;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  // Unlike a static's guard, pthread_once starts over in a child forked while it was running.
  pthread_once(&once, [] {
    if (mutex)
      return;
    mutex = new std::mutex;
    pthread_atfork([] { mutex->lock(); }, [] { mutex->unlock(); }, [] { mutex->unlock(); });
  });
  return *mutex;
}

} // namespace serra
