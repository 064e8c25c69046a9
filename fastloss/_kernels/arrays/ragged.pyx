"""Padded rows of whole numbers, checked and joined in one pass."""

cimport numpy as cnp

from fastloss._kernels.arrays.vectors cimport empty, packed

cnp.import_array()


def joined(rows, lengths, Py_ssize_t end, Py_ssize_t excluded):
    """The first `lengths` of each row of integers, as a new intp array.

    None unless the lengths fit, and the entries are from 0 to `end` - 1 and not `excluded`.
    """
    cdef cnp.ndarray table = packed(rows, cnp.NPY_INTP), counts = packed(lengths, cnp.NPY_INTP)
    if table.ndim != 2 or counts.ndim != 1 or counts.shape[0] != table.shape[0]:
        return None
    cdef cnp.ndarray result = empty(cnp.PyArray_SIZE(table), cnp.NPY_INTP)
    cdef Py_ssize_t i, j, length, entry, size = 0, width = table.shape[1]
    for i in range(table.shape[0]):
        length = (<const Py_ssize_t*>counts.data)[i]
        if not 0 <= length <= width:
            return None
        for j in range(length):
            entry = (<const Py_ssize_t*>table.data)[i * width + j]
            if not 0 <= entry < end or entry == excluded:
                return None
            (<Py_ssize_t*>result.data)[size] = entry
            size += 1
    return result[:size]
