// With -mlong-double-64, makes x86 Linux compute as Windows and Arm macOS do, where a long double
// is a double. The C library and NumPy here still mean 80 bits, so their names are redirected.

#define REDIRECT(name, ...) extern "C" long double name##l(__VA_ARGS__) noexcept __asm__(#name);
REDIRECT(exp, long double)
REDIRECT(expm1, long double)
REDIRECT(log, long double)
REDIRECT(log1p, long double)
REDIRECT(sqrt, long double)
REDIRECT(rint, long double)
REDIRECT(pow, long double, long double)
REDIRECT(fmax, long double, long double)
REDIRECT(fmin, long double, long double)
#undef REDIRECT
#define __builtin_log1pl __builtin_log1p  // libc++ calls this without the declaration above.

#include <Python.h>
#include <numpy/ndarraytypes.h>
#define NPY_LONGDOUBLE NPY_DOUBLE
