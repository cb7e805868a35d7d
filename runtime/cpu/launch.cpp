#include "runtime/cpu/launch.h"

#include "runtime/cpu/hand_off.h"
#include "runtime/lib/fork.h"
#include "serra/runtime/cpu_team.h"
#include "serra/runtime/device.h"
#include "support/fail.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>
#include <pthread.h>
#include <utility>

namespace serra {
namespace {

constexpr std::size_t cache_line = 64;

/// What a thread keeps for its kernels. Its scratch memory follows.
struct ThreadMemory {
  cpu::Tallies tallies;
  cpu::WriteStreams streams;
};

/// A thread_local object would be
/// destroyed before the destructors of globals run, and those may still launch.
ThreadMemory* thread_memory(std::size_t bytes) {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, std::free);
    return created;
  }();
  thread_local constinit std::size_t capacity = 0;
  void* data = pthread_getspecific(key);
  if (data && bytes <= capacity)
    return static_cast<ThreadMemory*>(data);
  void* larger = nullptr;
  if (posix_memalign(&larger, cache_line, sizeof(ThreadMemory) + bytes) != 0)
    fail<OutOfMemory>("cpu: allocating {} bytes of scratch failed: out of memory", bytes);
  std::free(data);
  pthread_setspecific(key, larger);
  capacity = bytes;
  return new (larger) ThreadMemory{};
}

/// A thread's part in a launch.
struct Turn {
  explicit Turn(std::size_t scratch_bytes) : memory(thread_memory(scratch_bytes)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    for (cpu::Tally& tally : memory->tallies)
      if (tally.tensor)
        tally.flush();
    for (cpu::WriteStream& stream : memory->streams)
      if (stream.end)
        stream.finish();
  }

  ThreadMemory* memory;
};

using Clock = std::chrono::steady_clock;

/// Less work than this is done before another thread could join in.
constexpr auto brief = std::chrono::microseconds(3);

/// A kernel, and a number of programs.
using Mark = std::pair<cpu::Entry, std::int64_t>;

/// Holds the kernel's last launch from this thread if that was brief. Kernels may share a place.
Mark& brief_mark(cpu::Entry entry) {
  thread_local constinit std::array<Mark, 61> marks{};
  return marks[reinterpret_cast<std::uintptr_t>(entry) % marks.size()];
}

/// The programs of one launch, which threads claim in runs.
class Work {
public:
  Work(cpu::Entry entry, const cpu::Program& first, std::size_t scratch_bytes, std::int64_t total)
      : entry_(entry), first_(first), scratch_bytes_(scratch_bytes), total_(total) {}

  void run_alone() const { run(0, total_, Turn(scratch_bytes_)); }

  /// Runs programs alone for as long as the launch is brief, and gives whether that was all.
  bool finish_briefly() {
    const Turn turn(scratch_bytes_);
    const auto deadline = Clock::now() + brief;
    std::int64_t done = 0;
    do {
      run(done, done + 1, turn);
      busy_.store(Clock::now() < deadline ? 0 : Clock::duration(brief).count(),
                  std::memory_order_relaxed);
    } while (++done < total_ && was_brief());
    next_.store(done, std::memory_order_relaxed);
    return done == total_;
  }

  /// Of the time that all threads have spent in programs.
  bool was_brief() const { return Clock::duration(busy_.load(std::memory_order_relaxed)) < brief; }

  /// Runs programs until none is left. A claim costs a contended atomic, and leaves what the last
  /// program prefetched to another thread. So runs lengthen while they prove short and drop back to
  /// one program otherwise: small programs share a claim, and long ones are balanced singly.
  void take_part(int threads) {
    constexpr auto short_run = std::chrono::microseconds(100);
    constexpr std::int64_t longest_run = 8192;
    // Limits how much can fall to one thread when cheap programs are followed by dear ones.
    constexpr std::int64_t runs_per_thread = 32;

    const Turn turn(scratch_bytes_);
    std::int64_t length = 1;
    for (auto joined = Clock::now(), start = joined;;) {
      const std::int64_t begin = next_.fetch_add(length, std::memory_order_relaxed);
      if (begin >= total_) {
        busy_.fetch_add((start - joined).count(), std::memory_order_relaxed);
        return;
      }
      const std::int64_t end = std::min(begin + length, total_);
      run(begin, end, turn);

      const auto finish = Clock::now();
      const auto taken = finish - std::exchange(start, finish);
      const std::int64_t wanted = taken < short_run ? 2 * length : length * short_run / taken;
      const std::int64_t fair = (total_ - end) / (threads * runs_per_thread);
      length = std::clamp<std::int64_t>(std::min(wanted, fair), 1, longest_run);
    }
  }

private:
  void run(std::int64_t begin, std::int64_t end, const Turn& turn) const {
    cpu::Program program = first_;
    program.tallies = &turn.memory->tallies;
    program.streams = &turn.memory->streams;
    program.scratch = turn.memory + 1;
    auto& [x, y, z] = program.id;
    x = static_cast<std::int32_t>(begin % program.count[0]);
    y = static_cast<std::int32_t>(begin / program.count[0] % program.count[1]);
    z = static_cast<std::int32_t>(begin / program.count[0] / program.count[1]);
    for (std::int64_t index = begin; index < end; ++index) {
      entry_(&program);
      if (++x < program.count[0])
        continue;
      x = 0;
      if (++y < program.count[1])
        continue;
      y = 0;
      ++z;
    }
  }

  cpu::Entry entry_;
  cpu::Program first_;
  std::size_t scratch_bytes_;
  std::int64_t total_;
  alignas(cache_line) std::atomic<std::int64_t> next_ = 0;
  std::atomic<Clock::rep> busy_ = 0;
};

/// The count that set_cpu_threads asked for, or 0.
constinit std::atomic<int> requested_threads = 0;
/// True in a child forked once there were workers. It has none, and oneTBB's locks may be held.
constinit std::atomic<bool> lost_workers = false;

/// Arenas are never destroyed, so that changing the count or exiting cannot upset a launch.
tbb::task_arena& arena_of(int threads) {
  const std::lock_guard lock(fork_safe_mutex<tbb::task_arena>());
  static constinit std::map<int, tbb::task_arena>* arenas = nullptr;
  if (!arenas)
    arenas = new std::map<int, tbb::task_arena>;
  return arenas->try_emplace(threads, threads).first->second;
}

constinit std::atomic<bool> has_workers = false;
constinit std::atomic<CpuTeam> given_team = nullptr;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  lost_workers = has_workers.load();
  given_team = nullptr;
});

void run_on(CpuTeam team, int size, const auto& take_part) {
  std::atomic_flag failed;
  std::exception_ptr failure;
  auto task = [&] {
    try {
      take_part();
    } catch (...) {
      if (!failed.test_and_set())
        failure = std::current_exception();
    }
  };
  team(size, [](void* context) { (*static_cast<decltype(task)*>(context))(); }, &task);
  if (failure)
    std::rethrow_exception(failure);
}

void share(Work& work, int threads, int available) {
  const auto take_part = [&] { work.take_part(threads); };
  // Always the whole team, as OpenMP ends the threads that a smaller one leaves out.
  if (const CpuTeam team = given_team)
    return run_on(team, available, take_part);

  has_workers = true;
  const auto share_out = [&](const auto& task) {
    // Isolation keeps this thread from starting on another caller's launch while it waits.
    tbb::this_task_arena::isolate([&] {
      tbb::task_group group;
      for (int helper = 1; helper < threads; ++helper)
        group.run(task);
      group.run_and_wait(task);
    });
  };
  // An arena that is full has one of its own threads do this.
  cpu::hand_off([&] { cpu::hand_off(take_part, share_out); },
                [&](const auto& task) { arena_of(available).execute(task); });
}

} // namespace

void set_cpu_team(CpuTeam team) {
  given_team = team;
}

void set_cpu_threads(int count) {
  if (count < 1)
    fail("the number of CPU threads must be at least 1, but is {}", count);
  requested_threads = count;
}

int cpu_threads() {
  const int requested = requested_threads;
  if (lost_workers || requested == 1)
    return 1;
  static const int cores = tbb::info::default_concurrency();
  return requested ? std::min(requested, cores) : cores;
}

void cpu::launch(Entry entry, const std::uint64_t* arguments, std::array<std::int32_t, 3> grid,
                 std::size_t scratch_bytes) {
  if (std::ranges::min(grid) < 0)
    fail("the grid [{}] has a negative size", fmt::join(grid, ", "));
  std::int64_t total = 0;
  // Half the range is left for threads to count past the end.
  if (__builtin_mul_overflow(std::int64_t{grid[0]} * grid[1], grid[2], &total) || total >> 62)
    fail("the grid [{}] has more than 2^62 programs", fmt::join(grid, ", "));
  if (total == 0)
    return;

  const int available = cpu_threads();
  Program first{arguments, {}, {grid[0], grid[1], grid[2]}, nullptr, nullptr, exclusive_access()};
  first.least_streamed_bytes = least_streamed_bytes();
  if (available > 1)
    first.exclusive = nullptr;
  Work work(entry, first, scratch_bytes, total);
  const int threads = static_cast<int>(std::min<std::int64_t>(available, total));
  if (threads == 1)
    return work.run_alone();

  Mark& mark = brief_mark(entry);
  if (mark != Mark(entry, total) || !work.finish_briefly())
    share(work, threads, available);
  mark = work.was_brief() ? Mark(entry, total) : Mark();
}

void cpu::share_pieces(std::int64_t count, const PieceVisitor& visit) {
  static constexpr std::int64_t piece = 1 << 16;
  const auto entry = [](const Program* program) {
    const std::int64_t begin = program->id[0] * piece;
    (*reinterpret_cast<const PieceVisitor*>(program->arguments[0]))(
        begin, std::min(begin + piece, static_cast<std::int64_t>(program->arguments[1])));
  };
  const std::array<std::uint64_t, 2> arguments{reinterpret_cast<std::uintptr_t>(&visit),
                                               static_cast<std::uint64_t>(count)};
  launch(entry, arguments.data(), {static_cast<std::int32_t>((count - 1) / piece + 1), 1, 1}, 0);
}

} // namespace serra
