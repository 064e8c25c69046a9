from fastloss._kernels.driver.job cimport Job, Outcome, Scratch


# Both need an arranged job; `run_range` also needs it planned, and stays on the calling thread.
cdef void run_job(Job* job) noexcept nogil
cdef void run_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil
