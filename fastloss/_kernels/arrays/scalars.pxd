cimport cython

from fastloss._kernels.simd.extended cimport extended


@cython.final
cdef class Extended:
    cdef extended value


cdef Extended boxed(extended value)
cdef extended unboxed(object number) except? -1
