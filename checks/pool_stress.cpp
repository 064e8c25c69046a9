// Several callers share the pool while the limit changes. Built with ThreadSanitizer, which
// reports any of the plain reads and writes below that the pool does not order.

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "pool.hpp"

struct Call {
  int threads;
  std::vector<int> runs_by_task, tasks_by_thread;
};

std::atomic<long> taken_by_workers{0};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", what);
  std::abort();
}

void run_task(void* context, std::ptrdiff_t task, int thread) {
  Call& call = *static_cast<Call*>(context);
  require(thread < call.threads, "a call stays within its threads");
  ++call.runs_by_task[task];
  ++call.tasks_by_thread[thread];
  if (thread != 0) taken_by_workers.fetch_add(1, std::memory_order_relaxed);
  if (task % 16 == 0) std::this_thread::yield();
}

void call_repeatedly(unsigned seed) {
  std::minstd_rand random(seed);
  for (int turn = 0; turn < 2000; ++turn) {
    pool::set_limit(1 + random() % 6);
    const int threads = pool::get_limit(), tasks = random() % 40;
    Call call{threads, std::vector<int>(tasks), std::vector<int>(threads)};
    pool::parallel_for(run_task, &call, tasks, threads);
    for (int runs : call.runs_by_task) require(runs == 1, "each task runs once");
    // Long enough for the workers to fall asleep.
    if (turn % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 400));
  }
}

int main() {
  pool::start();
  call_repeatedly(1);
  std::vector<std::thread> callers;
  for (unsigned seed = 2; seed < 6; ++seed) callers.emplace_back(call_repeatedly, seed);
  for (auto& caller : callers) caller.join();
  require(taken_by_workers > 0, "the workers take part");
  std::printf("the workers took %ld tasks\n", taken_by_workers.load());
}
