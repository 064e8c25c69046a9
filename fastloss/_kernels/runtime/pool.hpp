// One parallel_for on std::thread.
//
// The caller claims tasks as the workers do and waits only for tasks that were claimed, never for
// a worker to wake. So a call made while BLAS threads hold the other cores costs about what one
// thread would, where an OpenMP barrier would wait for a time slice.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <new>
#include <thread>

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif
#ifndef _WIN32
#include <pthread.h>
#endif

namespace pool {

using Task = void (*)(void* context, std::ptrdiff_t task, int thread);

// `GOMP_parallel`, which every OpenMP runtime on Linux has: each thread of the team runs `member`.
using Team = void (*)(void (*member)(void*), void* data, unsigned threads, unsigned flags);

constexpr int max_threads = 256;

inline void relax() {
#if defined(__x86_64__) || defined(_M_X64)
  _mm_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

// A thread's rounding and flush-to-zero settings. Workers adopt the caller's, or else a result
// would depend on which thread took which task.
#if defined(__x86_64__) && defined(__GNUC__)
// With the x87's precision too: MinGW's exp and log use it, and its threads start with another.
inline std::uint64_t float_mode() {
  std::uint16_t x87;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return std::uint64_t(x87) << 32 | (_mm_getcsr() & ~0x3fu);
}
inline void set_float_mode(std::uint64_t mode) {
  const std::uint16_t x87 = std::uint16_t(mode >> 32);
  __asm__ volatile("fldcw %0" : : "m"(x87));
  _mm_setcsr(unsigned(mode));
}
#elif defined(_M_X64)
inline std::uint64_t float_mode() { return _mm_getcsr() & ~0x3fu; }
inline void set_float_mode(std::uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
inline std::uint64_t float_mode() {
  std::uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(std::uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
inline std::uint64_t float_mode() { return 0; }
inline void set_float_mode(std::uint64_t) {}
#endif

using Clock = std::chrono::steady_clock;
constexpr std::chrono::microseconds spin_time{50};  // About what waking a sleeping thread takes.

// After this a spinning thread offers its core. When BLAS holds the others, a woken worker often
// lands on the caller's, and the caller would sit out the whole spin.
constexpr std::chrono::microseconds yield_time{3};

// Spins until `ready()`, or false after `spin_time`.
template <class Ready> bool spin_until(Ready ready) {
  const auto start = Clock::now();
  for (auto now = start; now - start < spin_time; now = Clock::now()) {
    for (int turn = 0; turn < 16; ++turn) {
      if (ready()) return true;
      relax();
    }
    if (now - start > yield_time) std::this_thread::yield();
  }
  return false;
}

class Pool {
 public:
  static constexpr std::ptrdiff_t max_tasks = (1 << 24) - 1;

  // False, with nothing done, if another call has the pool.
  bool try_run(Task task, void* context, std::ptrdiff_t count, int threads, bool brief) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(threads - 1);
    share_out(task, context, count, threads);
    // Adding 0, unlike a load, cannot pass the stores above and miss a worker that missed them.
    const bool asleep = sleepers_.fetch_add(0) > 0;
    // Waking a worker can cost what a brief job does, so it must pay over a run of calls.
    if (asleep && (!brief || Clock::now() - last_end_ < spin_time)) {
      { std::lock_guard<std::mutex> between_check_and_wait(mutex_); }
      wake_.notify_all();
    }
    const std::ptrdiff_t others = count - work(0, threads);
    auto done = [&] { return finished_.load(std::memory_order_acquire) == others; };
    while (!done() && !spin_until(done)) continue;
    last_end_ = Clock::now();
    busy_.store(false, std::memory_order_release);
    return true;
  }

  // The same on another library's OpenMP threads. Between its operations they spin on the other
  // cores, where workers of ours would hardly get a turn.
  bool try_run_on(Team team, Task task, void* context, std::ptrdiff_t count, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    share_out(task, context, count, threads);
    Members members{this, threads, std::this_thread::get_id()};
    team(take_part, &members, 0, 0);  // The library's own team size: another would rebuild it.
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  struct Members {
    Pool* pool;
    int threads;
    std::thread::id caller;
    std::atomic<int> arrived{0};
  };

  static void take_part(void* data) {
    Members& members = *static_cast<Members*>(data);
    const int thread = std::this_thread::get_id() == members.caller ? 0 : ++members.arrived;
    if (thread >= members.threads) return;
    const std::uint64_t mode = float_mode();
    members.pool->work(thread, members.threads);
    set_float_mode(mode);
  }

  void share_out(Task task, void* context, std::ptrdiff_t count, int threads) {
    task_ = task;
    context_ = context;
    float_mode_ = float_mode();
    finished_.store(0, std::memory_order_relaxed);
    const std::uint64_t tasks = count, shares = threads;
    for (std::uint64_t share = 0; share < shares; ++share) {
      const Range range{(tasks * share + shares - 1) / shares,
                        (tasks * (share + 1) + shares - 1) / shares, shares};
      unclaimed_[share].word.store(range.packed(), std::memory_order_release);
    }
  }

  // One word, so that a late worker can never pair one call's tasks with another's thread limit.
  struct Range {
    std::uint64_t first, end, threads;
    static Range of(std::uint64_t word) {
      return {word & max_tasks, word >> 24 & max_tasks, word >> 48};
    }
    std::uint64_t packed() const { return first | end << 24 | threads << 48; }
    bool open_to(int thread) const { return first < end && std::uint64_t(thread) < threads; }
  };

  // Runs tasks until none is left, and counts them. A thread goes forward through its own share,
  // so memory streams on and repeated calls find each part of an array in the cache that last held
  // it. Then it takes from the back of the other shares.
  std::ptrdiff_t work(int thread, int threads) {
    std::ptrdiff_t done = 0;
    for (int turn = 0; turn < threads; ++turn) {
      auto& share = unclaimed_[(thread + turn) % threads].word;
      std::uint64_t word = share.load();
      for (Range range; (range = Range::of(word)).open_to(thread);) {
        const std::uint64_t claimed = turn == 0 ? range.first++ : --range.end;
        if (!share.compare_exchange_weak(word, range.packed())) continue;
        if (thread != 0 && float_mode() != float_mode_) set_float_mode(float_mode_);
        task_(context_, std::ptrdiff_t(claimed), thread);
        if (thread != 0) finished_.fetch_add(1, std::memory_order_release);
        word = range.packed();
        ++done;
      }
    }
    return done;
  }

  void serve(int thread) {
    Range own;
    auto wanted = [&] { return (own = Range::of(unclaimed_[thread].word.load())).open_to(thread); };
    for (;;) {
      if (!spin_until(wanted)) {
        std::unique_lock<std::mutex> lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, wanted);
        --sleepers_;
      }
      work(thread, int(own.threads));
    }
  }

  void hire(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      // The threads that did start, or the caller alone, take the tasks.
    }
  }

  struct alignas(64) Share {
    std::atomic<std::uint64_t> word{0};
  };
  Share unclaimed_[max_threads];
  Task task_ = nullptr;
  void* context_ = nullptr;
  std::uint64_t float_mode_ = 0;
  alignas(64) std::atomic<std::ptrdiff_t> finished_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  Clock::time_point last_end_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed: workers may be asleep in it when the process exits.
alignas(Pool) inline unsigned char storage[sizeof(Pool)];
inline Pool* instance = nullptr;
inline std::atomic<int> thread_limit{1};
inline thread_local bool serial = false;  // This thread's calls leave the pool alone.
inline thread_local Team team = nullptr;  // This thread's calls run on that team.
inline Pool* without_workers = new Pool;  // For calls on a team.
inline bool forked = false;  // OpenMP would wait for the parent's threads.

inline void renew() { instance = new (storage) Pool; }

inline void start() {
  renew();
#ifndef _WIN32
  // A child has the parent's locks and no workers.
  pthread_atfork(nullptr, nullptr, [] { forked = true, renew(); });
#endif
}

inline int get_limit() { return thread_limit.load(); }
inline void set_limit(int threads) { thread_limit.store(std::clamp(threads, 1, max_threads)); }

inline void parallel_for(Task task, void* context, std::ptrdiff_t count, int threads,
                         bool brief = false) {
  threads = int(std::min<std::ptrdiff_t>(threads, count));
  if (threads > 1 && !serial && count <= Pool::max_tasks &&
      (team && !forked ? without_workers->try_run_on(team, task, context, count, threads)
                       : instance->try_run(task, context, count, threads, brief)))
    return;
  for (std::ptrdiff_t index = 0; index < count; ++index) task(context, index, 0);
}

}  // namespace pool
