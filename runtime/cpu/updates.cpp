#include "runtime/cpu/updates.h"

#include <pthread.h>
#include <span>
#include <thread>
#include <utility>

namespace serra::cpu {
namespace {

template <class T>
void add_sums(Tally& tally) {
  T* element = static_cast<T*>(tally.tensor);
  for (T& sum : std::span(reinterpret_cast<T*>(tally.sums.data()), Tally::elements)) {
    if (sum != 0)
      std::atomic_ref(*element).fetch_add(std::exchange(sum, 0), std::memory_order_relaxed);
    ++element;
  }
}

constinit std::atomic<Exclusive> exclusive = Exclusive::open;
constinit std::atomic_flag has_launcher;
/// The thread that held it is not in the child.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  Exclusive held = Exclusive::held;
  exclusive.compare_exchange_strong(held, Exclusive::open);
});

} // namespace

void Tally::flush() {
  constexpr std::array by_type{add_sums<std::int32_t>, add_sums<std::int64_t>, add_sums<float>,
                               add_sums<double>};
  by_type.at(static_cast<std::size_t>(type))(*this);
  tensor = nullptr;
}

std::atomic<Exclusive>* exclusive_access() {
  if (exclusive.load(std::memory_order_acquire) == Exclusive::shared)
    return nullptr;
  thread_local const bool is_first = !has_launcher.test_and_set();
  if (is_first)
    return &exclusive;
  // It is held only for as long as one tile takes.
  for (Exclusive seen = Exclusive::open;
       !exclusive.compare_exchange_strong(seen, Exclusive::shared) && seen != Exclusive::shared;
       seen = Exclusive::open)
    std::this_thread::yield();
  return nullptr;
}

} // namespace serra::cpu
