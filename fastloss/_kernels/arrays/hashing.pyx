"""Encodes labels that are no small whole numbers: strings, objects, far-apart integers."""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from fastloss._kernels.arrays.vectors cimport (
    TASK, Codes, codes_of, empty, packed, run_tasks, vector_data, word_at, zeros
)
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit

cdef extern from "numpy/arrayobject.h" nogil:
    ctypedef struct npy_string_allocator
    ctypedef struct npy_packed_static_string
    ctypedef struct PyArray_StringDTypeObject
    ctypedef struct npy_static_string:
        size_t size
        const char* buf

    npy_string_allocator* NpyString_acquire_allocator(const PyArray_StringDTypeObject*)
    void NpyString_release_allocator(npy_string_allocator*)
    int NpyString_load(npy_string_allocator*, const npy_packed_static_string*, npy_static_string*)

cnp.import_array()

cdef struct Key:
    const char* data
    size_t size

cdef struct Entry:
    Key key
    uint64_t hash
    Py_ssize_t row  # Where the key was first met.

# One thread's share of the rows, and the distinct keys in it.
cdef struct Part:
    Py_ssize_t start
    Py_ssize_t stop
    Entry* entries
    Py_ssize_t count
    uint32_t* slots  # 0, or 1 + an index into `entries`.
    int bits
    bint out_of_memory
    const uint32_t* ranks  # Each entry's place among the classes.

cdef struct Hashing:
    const char* labels
    Py_ssize_t stride
    size_t itemsize
    npy_string_allocator* strings  # NULL unless the dtype is StringDType.
    uint32_t* codes
    Part* parts


cdef inline uint64_t last_word(Key key) noexcept nogil:
    """The last eight bytes, or a word that holds every byte of a shorter key."""
    cdef uint32_t head, tail
    cdef const unsigned char* data = <const unsigned char*>key.data
    if key.size >= 8:
        return word_at(key.data + key.size - 8)
    if key.size >= 4:
        memcpy(&head, data, 4)
        memcpy(&tail, data + key.size - 4, 4)
        return <uint64_t>head << 32 | tail
    return data[0] << 16 | data[key.size // 2] << 8 | data[key.size - 1] if key.size else 0


cdef inline uint64_t mixed(uint64_t hash, uint64_t word) noexcept nogil:
    hash ^= word
    return (hash ^ hash >> 29) * 0x9E3779B97F4A7C15ULL


cdef inline uint64_t hash_of(Key key) noexcept nogil:
    cdef uint64_t hash = key.size
    cdef size_t at = 0
    while at + 8 < key.size:
        hash = mixed(hash, word_at(key.data + at))
        at += 8
    return mixed(hash, last_word(key))


cdef inline bint holds(const Entry* entry, Key key, uint64_t hash) noexcept nogil:
    # `mixed` is one-to-one, so the last words are equal once the hashes and the others are.
    cdef uint64_t difference = 0
    cdef size_t at = 0
    if entry.hash != hash or entry.key.size != key.size:
        return False
    while at + 8 < key.size:
        difference |= word_at(entry.key.data + at) ^ word_at(key.data + at)
        at += 8
    return difference == 0


cdef inline Py_ssize_t capacity(int bits) noexcept nogil:
    return (<Py_ssize_t>1 << bits) // 8  # Mostly empty, since a collision is a mispredicted branch.


cdef bint grow(Part* part) noexcept nogil:
    cdef Py_ssize_t i
    cdef size_t slot, size
    part.bits = part.bits + 1 if part.bits else 10
    size = <size_t>1 << part.bits
    cdef Entry* entries = <Entry*>realloc(part.entries, capacity(part.bits) * sizeof(Entry))
    if entries == NULL:
        return False
    part.entries = entries
    free(part.slots)
    part.slots = <uint32_t*>calloc(size, sizeof(uint32_t)) if part.bits < 34 else NULL
    if part.slots == NULL:
        return False
    for i in range(part.count):
        slot = entries[i].hash >> (64 - part.bits)
        while part.slots[slot]:
            slot = (slot + 1) & (size - 1)
        part.slots[slot] = i + 1
    return True


cdef inline Key key_at(const Hashing* job, Py_ssize_t row) noexcept nogil:
    cdef const char* item = job.labels + row * job.stride
    cdef npy_static_string text
    if job.strings == NULL:
        return Key(item, job.itemsize)
    if NpyString_load(job.strings, <const npy_packed_static_string*>item, &text):
        return Key("\xff", 1)  # A missing value: no UTF-8 string has this byte.
    return Key(text.buf, text.size)


cdef void hash_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Hashing job = (<Hashing*>context)[0]
    cdef Part part = job.parts[task]
    cdef Py_ssize_t row
    cdef Key key
    cdef Entry* entry
    cdef uint64_t hash
    cdef size_t slot
    for row in range(part.start, part.stop):
        if part.count == capacity(part.bits) and not grow(&part):
            part.out_of_memory = True
            break
        key = key_at(&job, row)
        hash = hash_of(key)
        slot = hash >> (64 - part.bits)
        while part.slots[slot] and not holds(part.entries + part.slots[slot] - 1, key, hash):
            slot = (slot + 1) & ((<size_t>1 << part.bits) - 1)
        if not part.slots[slot]:
            entry = part.entries + part.count
            entry.key, entry.hash, entry.row = key, hash, row
            part.count += 1
            part.slots[slot] = part.count
        job.codes[row] = part.slots[slot] - 1
    job.parts[task] = part


cdef void rank_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Hashing* job = <Hashing*>context
    cdef Part part = job.parts[task]
    cdef uint32_t* codes = job.codes
    cdef Py_ssize_t row
    for row in range(part.start, part.stop):
        codes[row] = part.ranks[codes[row]]


def encode_by_bytes(cnp.ndarray labels not None, rank):
    """The classes and codes of a 1-D array whose items are equal where their bytes are.

    `rank` gets an array of the values met, some perhaps twice. It returns the sorted classes, and
    each value's place among them.
    """
    cdef Py_ssize_t n = labels.shape[0], i, task, met = 0
    cdef int tasks = max(1, min(thread_limit(), n // TASK))
    cdef cnp.ndarray codes = empty(n, cnp.NPY_UINT32), rows, ranks
    cdef cnp.ndarray parts = zeros(tasks, sizeof(Part), cnp.NPY_BYTE)
    cdef Hashing job = Hashing(
        labels.data, labels.strides[0], cnp.PyArray_ITEMSIZE(labels), NULL,
        <uint32_t*>codes.data, <Part*>parts.data,
    )
    cdef cnp.dtype dtype = labels.descr
    for task in range(tasks):
        job.parts[task].start, job.parts[task].stop = n * task // tasks, n * (task + 1) // tasks
    try:
        if dtype.kind == b"T":
            with nogil:  # Waiting for NumPy's lock while holding the GIL could deadlock.
                job.strings = NpyString_acquire_allocator(<PyArray_StringDTypeObject*>dtype)
                parallel_for(hash_task, &job, tasks, tasks)
                NpyString_release_allocator(job.strings)
        else:
            run_tasks(hash_task, &job, tasks)
        for task in range(tasks):
            if job.parts[task].out_of_memory:
                raise MemoryError("no room for a table of the distinct labels")
            met += job.parts[task].count
        rows, met = empty(met, cnp.NPY_INTP), 0
        for task in range(tasks):
            for i in range(job.parts[task].count):
                (<cnp.npy_intp*>rows.data)[met] = job.parts[task].entries[i].row
                met += 1
    finally:
        for task in range(tasks):
            free(job.parts[task].entries)
            free(job.parts[task].slots)

    classes, places = rank(labels[rows])
    ranks = packed(places, cnp.NPY_UINT32)
    vector_data(ranks, cnp.NPY_UINT32, met)
    met = 0
    for task in range(tasks):
        job.parts[task].ranks = <uint32_t*>ranks.data + met
        met += job.parts[task].count
    run_tasks(rank_task, &job, tasks)
    return classes, codes


def encode_objects(list labels not None, rank):
    """`encode_by_bytes` for a list that nobody else holds. `rank` gets a list too."""
    cdef Py_ssize_t n = len(labels), row, slot
    cdef cnp.ndarray result = empty(n, cnp.NPY_UINT32), ranks
    cdef uint32_t* codes = <uint32_t*>result.data
    cdef dict code_of = {}
    cdef PyObject* label
    cdef PyObject* found
    # Most columns repeat a few objects, so remember codes by address. The list keeps them alive.
    cdef PyObject* recent[256]
    cdef uint32_t[256] recent_codes
    for slot in range(256):
        recent[slot] = NULL
    for row in range(n):
        label = <PyObject*>labels[row]
        slot = mixed(0, <size_t>label) >> 56
        if recent[slot] != label:
            recent[slot] = label
            found = PyDict_GetItemWithError(code_of, <object>label)
            recent_codes[slot] = <object>found if found else len(code_of)
            if not found:
                code_of[<object>label] = recent_codes[slot]
        codes[row] = recent_codes[slot]
    classes, places = rank(list(code_of))
    ranks = packed(places, cnp.NPY_UINT32)
    vector_data(ranks, cnp.NPY_UINT32, len(code_of))
    for row in range(n):
        codes[row] = (<uint32_t*>ranks.data)[codes[row]]
    return classes, result


def merge_classes(list first not None, list second not None):
    """The classes of two sorted lists together, and the places that those of each list get."""
    cdef Py_ssize_t i = 0, j = 0
    cdef cnp.ndarray first_places = empty(len(first), cnp.NPY_UINT32)
    cdef cnp.ndarray second_places = empty(len(second), cnp.NPY_UINT32)
    cdef Py_ssize_t firsts = first_places.shape[0], seconds = second_places.shape[0]
    cdef list classes = []
    cdef bint from_first, from_second
    while i < firsts or j < seconds:
        from_first = j == seconds or (i < firsts and not second[j] < first[i])
        from_second = not from_first or (j < seconds and not first[i] < second[j])
        if from_first:
            (<uint32_t*>first_places.data)[i] = len(classes)
        if from_second:
            (<uint32_t*>second_places.data)[j] = len(classes)
        classes.append(first[i] if from_first else second[j])
        i += from_first
        j += from_second
    return classes, first_places, second_places


def recode(cnp.ndarray codes not None, table):
    """`table[codes]`, for a table with an entry for every code."""
    cdef Py_ssize_t n = cnp.PyArray_SIZE(codes), i
    cdef Codes old = codes_of(codes, n)
    cdef cnp.ndarray lookup = packed(table, cnp.NPY_UINT32), result = empty(n, cnp.NPY_UINT32)
    cdef const uint32_t* new_code = <uint32_t*>lookup.data
    cdef uint32_t* new = <uint32_t*>result.data
    if old.is_32_bit:
        for i in range(n):
            new[i] = new_code[(<const uint32_t*>old.data)[i]]
    else:
        for i in range(n):
            new[i] = new_code[(<const uint16_t*>old.data)[i]]
    return result
