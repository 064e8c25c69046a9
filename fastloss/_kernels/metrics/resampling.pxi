# Bootstrap resamples as counts. Each has a seed of its own, so threads can take them in any order.

cdef struct Resampling:
    Side negatives
    Side positives
    Py_ssize_t n  # With the samples of weight 0.
    double max_fpr
    const uint64_t* seeds
    const double* table  # In place of the seeds: a row of n weights for each resample.
    const Place* places
    uint32_t* counts  # Scratch, by thread.
    double* sums
    double* results


cdef inline void draw_counts(uint64_t seed, Py_ssize_t n, uint32_t* counts) noexcept nogil:
    """How often each of n samples turns up in n draws with replacement, by SplitMix64."""
    cdef uint64_t bits
    cdef double scale = n / 4503599627370496.0  # 52 bits, so that the product stays below n.
    cdef Py_ssize_t _
    memset(counts, 0, n * sizeof(uint32_t))
    for _ in range(n):
        seed += 0x9E3779B97F4A7C15ULL
        bits = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9ULL
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
        counts[<Py_ssize_t>(<int64_t>((bits ^ bits >> 31) >> 12) * scale)] += 1


cdef inline void weigh_counts(Side side, const uint32_t* counts, double* weights) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(side.n):
        weights[i] = <int>counts[i]
    if side.weights:  # Tested inside the loop, this becomes a masked load of NULL, which is slow.
        for i in range(side.n):
            weights[i] *= side.weights[i]


cdef inline Py_ssize_t sums_per_thread(const Resampling* job) noexcept nogil:
    return job.negatives.n + 2 * job.positives.n + 2


cdef inline void look_up(Side side, const double* by_sample, double* weights) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(side.n):
        weights[i] = by_sample[<Py_ssize_t>side.weights[i] - 1]


cdef void resample_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Resampling* job = <Resampling*>context
    cdef uint32_t* counts = job.counts + thread * job.n
    cdef double* weights = job.sums + thread * sums_per_thread(job)
    cdef double* positives = weights + job.positives.n
    cdef double* negatives = positives + job.positives.n + 1
    cdef Areas areas = Areas(0, 0, 0, 0)
    if job.table:
        look_up(job.positives, job.table + task * job.n, weights)
        look_up(job.negatives, job.table + task * job.n, negatives)
    else:  # Every sample is as likely as any other, so the counts can go to them in sorted order.
        draw_counts(job.seeds[task], job.n, counts)
        weigh_counts(job.positives, counts, weights)
        weigh_counts(job.negatives, counts + job.positives.n, negatives)
    job.results[4 * task + 2] = accumulate(weights, job.positives.n, positives)
    job.results[4 * task + 3] = accumulate(negatives, job.negatives.n, negatives)
    cdef double limit = job.max_fpr * job.results[4 * task + 3]
    add_areas(job.places, weights, job.positives.n, Running(negatives, positives, limit), &areas)
    finish(areas, job.results + 4 * task)


cdef cnp.ndarray run_resamples(Resampling* job, Py_ssize_t count):
    cdef int threads = max(1, min(thread_limit(), count))
    cdef cnp.ndarray places = empty(3 * job.positives.n, cnp.NPY_INTP)
    cdef cnp.ndarray counts = empty(threads * job.n, cnp.NPY_UINT32)
    cdef cnp.ndarray sums = empty(threads * sums_per_thread(job), cnp.NPY_DOUBLE)
    cdef cnp.ndarray results = zeros(count, 4, cnp.NPY_DOUBLE)
    cdef Place last = Place(0, 0, 0)
    job.places, job.counts = <Place*>places.data, <uint32_t*>counts.data
    job.sums, job.results = <double*>sums.data, <double*>results.data
    locate(job.negatives, job.positives, 0, job.positives.n, &last, <Place*>places.data)
    run_tasks_on(resample_task, job, count, threads)
    return results


cdef bint is_numbered(Side side, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    cdef bint inside = side.weights != NULL or side.n == 0
    for i in range(side.n if inside else 0):
        inside &= (1 <= side.weights[i]) & (side.weights[i] <= n)
    return inside


def resample_counts(uint64_t seed, Py_ssize_t n):
    """How often each of `n` samples is in the bootstrap resample of this seed."""
    cdef cnp.ndarray counts = empty(n, cnp.NPY_UINT32)
    cdef uint32_t* data = <uint32_t*>counts.data
    with nogil:
        draw_counts(seed, n, data)
    return counts
