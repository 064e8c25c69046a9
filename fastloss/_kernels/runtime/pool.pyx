"""The process's one thread pool."""

cdef extern from "runtime/pool.hpp" namespace "pool" nogil:
    ctypedef void (*Team)(void (*member)(void*), void* data, unsigned threads, unsigned flags)
    bint serial
    Team team
    void start()
    int get_limit()
    void set_limit(int threads)
    void run "pool::parallel_for"(
        Task task, void* context, Py_ssize_t count, int threads, bint brief
    )

cdef extern from *:
    """
    // threadpoolctl tells this library from others of the same name by an exported symbol.
    extern "C" Py_EXPORTED_SYMBOL void fastloss_pool() {}
    """

start()


cdef void parallel_for(Task task, void* context, Py_ssize_t count, int threads) noexcept nogil:
    run(task, context, count, threads, False)


cdef void brief_parallel_for(
    Task task, void* context, Py_ssize_t count, int threads
) noexcept nogil:
    run(task, context, count, threads, True)


cdef int thread_limit() noexcept nogil:
    return get_limit()


def get_thread_limit():
    return get_limit()


def set_thread_limit(threads):
    set_limit(min(threads, MAX_THREADS))


def set_serial(bint wanted):
    """Keep the calling thread's calls on that thread, or stop doing so. Returns the old setting."""
    global serial
    previous, serial = serial, wanted
    return previous


def set_team(size_t address):
    """Run the calling thread's calls through the `GOMP_parallel` at this address; 0 stops that."""
    global team
    team = <Team>address
