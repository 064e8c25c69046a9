cdef enum:
    MAX_THREADS = 256

# `thread` is below the call's `threads`, and no two running tasks share it: it can index scratch.
ctypedef void (*Task)(void* context, Py_ssize_t task, int thread) noexcept nogil

# Runs tasks 0 to count - 1, in any order, on at most `threads` threads, the caller among them.
cdef void parallel_for(Task task, void* context, Py_ssize_t count, int threads) noexcept nogil

# The same for some tens of microseconds of work, which on its own is not worth waking a worker.
cdef void brief_parallel_for(Task task, void* context, Py_ssize_t count, int threads) noexcept nogil

# The user's setting. Another thread may change it, so read it once per call.
cdef int thread_limit() noexcept nogil
