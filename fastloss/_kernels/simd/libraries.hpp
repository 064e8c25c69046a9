// The large headers that every SIMD module reads. setup.py precompiles them, for x86 on Linux.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <atomic>
#include <xsimd/xsimd.hpp>
