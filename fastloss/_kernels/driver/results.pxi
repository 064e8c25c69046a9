# The memory of large results.
#
# They start on a cache line, so that a kernel can stream to them. And malloc returns a block above
# 32 MB to the system when it is freed, so a loop that asks for such a gradient on each turn has the
# system clear it again each time: as much work as a cheap loss. The last two are kept instead,
# marked so that the system takes them back when it needs memory.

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
        void* (*calloc)(void* ctx, size_t count, size_t size) noexcept nogil
        void* (*realloc)(void* ctx, void* memory, size_t size) noexcept nogil
        void (*free)(void* ctx, void* memory, size_t size) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)

cdef enum:
    KEPT = 2  # A gradient and a Hessian.
    SMALLEST_TRIMMED = 60_000
    SMALLEST_ALIGNED = 6_000_000
    SMALLEST_KEPT = 32_000_000
    LARGEST_KEPT = 1_100_000_000
    PADDING = 2 * CACHE_LINE

cdef struct Header:  # Just before the data.
    void* allocation
    size_t size

cdef PyDataMem_Handler numpy_handler = (
    <PyDataMem_Handler*>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
)[0]
cdef void* kept_memory[KEPT]
cdef size_t largest_block_freed = 0
cdef cython.pymutex kept_lock


cdef inline Header* header_of(void* memory) noexcept nogil:
    return <Header*>memory - 1


cdef void release(void* context, void* memory) noexcept nogil:
    cdef Header header = header_of(memory)[0]
    numpy_handler.allocator.free(context, header.allocation, header.size + PADDING)


cdef void* take_memory(void* context, size_t size) noexcept nogil:
    cdef void* memory = NULL
    cdef int i
    with kept_lock:
        for i in range(KEPT):
            if kept_memory[i] and not memory and header_of(kept_memory[i]).size == size:
                memory, kept_memory[i] = kept_memory[i], NULL
        # So that they never add to a large call's peak.
        for i in range(KEPT if not memory and size >= SMALLEST_KEPT else 0):
            if kept_memory[i]:
                release(context, kept_memory[i])
                kept_memory[i] = NULL
    if memory:
        return memory
    cdef char* allocation = <char*>numpy_handler.allocator.malloc(context, size + PADDING)
    if allocation:
        memory = allocation + PADDING - <size_t>allocation % CACHE_LINE
        header_of(memory)[0] = Header(allocation, size)
    return memory


cdef void keep_memory(void* context, void* memory, size_t unused) noexcept nogil:
    if not memory:
        return
    cdef size_t size = header_of(memory).size
    cdef int i
    if SMALLEST_KEPT <= size <= LARGEST_KEPT and offer_to_system(memory, size):
        with kept_lock:
            for i in range(KEPT):
                if not kept_memory[i]:
                    kept_memory[i] = memory
                    return
    release(context, memory)


cdef void* take_zeros(void* context, size_t count, size_t size) noexcept nogil:
    cdef void* memory = take_memory(context, count * size)
    return memset(memory, 0, count * size) if memory else NULL


cdef void* resize_memory(void* context, void* memory, size_t size) noexcept nogil:
    cdef void* resized = take_memory(context, size)
    if resized and memory:
        memcpy(resized, memory, min(size, header_of(memory).size))
        release(context, memory)
    return resized


cdef PyDataMem_Handler result_handler = numpy_handler
strcpy(result_handler.name, "fastloss")
result_handler.allocator.malloc = take_memory
result_handler.allocator.calloc = take_zeros
result_handler.allocator.realloc = resize_memory
result_handler.allocator.free = keep_memory
cdef object RESULT_HANDLER = PyCapsule_New(&result_handler, "mem_handler", NULL)


cdef cnp.ndarray aligned_like(cnp.ndarray like, cnp.dtype dtype):
    if PyDataMem_GetHandler() is not <object>PyDataMem_DefaultHandler:  # The program's own choice.
        return new_like(like, dtype)
    previous = PyDataMem_SetHandler(RESULT_HANDLER)
    try:
        return new_like(like, dtype)
    finally:
        PyDataMem_SetHandler(previous)


cdef void prevent_trimming(size_t size) noexcept:
    """glibc returns free memory to the system from twice the largest block that it has unmapped.

    A gradient and a Hessian just reach that, and would be paged in anew on every call. So it is
    shown a larger block once, which is never touched.
    """
    global largest_block_freed
    cdef PyDataMemAllocator* allocator = &numpy_handler.allocator
    size = min(4 * size, <size_t>SMALLEST_KEPT + 1_000_000)
    with kept_lock:
        if size > largest_block_freed:
            largest_block_freed = size
            allocator.free(allocator.ctx, allocator.malloc(allocator.ctx, size), size)


cdef inline cnp.ndarray empty_like(cnp.ndarray like, cnp.dtype dtype):
    cdef Py_ssize_t size = 4 if dtype is FLOAT32_TYPE else 8
    cdef int axis
    for axis in range(like.ndim):
        size *= like.shape[axis]
    if SMALLEST_TRIMMED <= size < SMALLEST_KEPT:
        prevent_trimming(size)
    return aligned_like(like, dtype) if size >= SMALLEST_ALIGNED else new_like(like, dtype)
