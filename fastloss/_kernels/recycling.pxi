# Reuses the memory of large results.
#
# malloc returns a block above 32 MB to the system when it is freed, so a loop that asks for such a
# gradient on each turn has the system clear it again each time: as much work as a cheap loss. The
# last two are kept instead, marked so that the system takes them back when it needs memory.

cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #include <unistd.h>
    #endif
    static bool offer_to_system(void* memory, size_t size) {
    #if defined(__linux__) && defined(MADV_FREE)
      const size_t page = sysconf(_SC_PAGESIZE), skipped = -size_t(memory) % page;
      return !madvise((char*)memory + skipped, (size - skipped) / page * page, MADV_FREE);
    #else
      return false;
    #endif
    }
    """
    bint offer_to_system(void* memory, size_t size) nogil

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void* ctx, size_t size) noexcept nogil
        void (*free)(void* ctx, void* memory, size_t size) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)

cdef enum:
    KEPT = 2  # A gradient and a Hessian.
    SMALLEST_KEPT = 32_000_000
    LARGEST_KEPT = 1_100_000_000

cdef PyDataMem_Handler numpy_handler = (
    <PyDataMem_Handler*>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
)[0]
cdef void* kept_memory[KEPT]
cdef size_t kept_size[KEPT]
cdef cython.pymutex kept_lock


cdef void* take_memory(void* context, size_t size) noexcept nogil:
    cdef void* memory = NULL
    cdef int i
    with kept_lock:
        for i in range(KEPT):
            if kept_size[i] == size and not memory:
                memory, kept_memory[i], kept_size[i] = kept_memory[i], NULL, 0
        for i in range(KEPT if not memory else 0):  # So that they never add to this call's peak.
            if kept_memory[i]:
                numpy_handler.allocator.free(context, kept_memory[i], kept_size[i])
                kept_memory[i], kept_size[i] = NULL, 0
    return memory if memory else numpy_handler.allocator.malloc(context, size)


cdef void keep_memory(void* context, void* memory, size_t size) noexcept nogil:
    cdef int i
    if SMALLEST_KEPT <= size <= LARGEST_KEPT and offer_to_system(memory, size):
        with kept_lock:
            for i in range(KEPT):
                if not kept_memory[i]:
                    kept_memory[i], kept_size[i] = memory, size
                    return
    numpy_handler.allocator.free(context, memory, size)


cdef PyDataMem_Handler recycling_handler = numpy_handler
strcpy(recycling_handler.name, "fastloss")
recycling_handler.allocator.malloc = take_memory
recycling_handler.allocator.free = keep_memory
cdef object RECYCLING = PyCapsule_New(&recycling_handler, "mem_handler", NULL)


cdef cnp.ndarray recycled_like(cnp.ndarray like, cnp.dtype dtype):
    if PyDataMem_GetHandler() is not <object>PyDataMem_DefaultHandler:  # The program's own choice.
        return new_like(like, dtype)
    previous = PyDataMem_SetHandler(RECYCLING)
    try:
        return new_like(like, dtype)
    finally:
        PyDataMem_SetHandler(previous)


cdef inline cnp.ndarray empty_like(cnp.ndarray like, cnp.dtype dtype):
    cdef Py_ssize_t size = 4 if dtype is FLOAT32_TYPE else 8
    cdef int axis
    for axis in range(like.ndim):
        size *= like.shape[axis]
    return recycled_like(like, dtype) if size >= SMALLEST_KEPT else new_like(like, dtype)
