# What each instruction of a program computes, on one register.

from fastloss._kernels.loops cimport program as op
from fastloss._kernels.math.arithmetic cimport div_or_zero
from fastloss._kernels.math.complete.arctan cimport arctan
from fastloss._kernels.math.complete.erf cimport erf, erfc
from fastloss._kernels.math.complete.exp cimport exp, expm1
from fastloss._kernels.math.complete.gamma cimport (
    digamma,
    digamma_minus_log,
    gammaln,
    trigamma,
    trigamma_minus_inverse,
)
from fastloss._kernels.math.complete.gamma_differences cimport (
    digamma_difference,
    digamma_excess,
    gammaln_difference,
    gammaln_excess,
    trigamma_difference,
    trigamma_excess,
)
from fastloss._kernels.math.complete.hyperbolic cimport cosh, sinh, tanh
from fastloss._kernels.math.complete.log cimport log, log1p, log1pmx
from fastloss._kernels.math.complete.log1mexp cimport log1mexp
from fastloss._kernels.math.complete.normal cimport (
    log_ndtr,
    ndtr,
    normal_hazard,
    normal_hazard_excess,
)
from fastloss._kernels.math.complete.power cimport power
from fastloss._kernels.math.log cimport log1p_unit
from fastloss._kernels.simd cimport *


cdef inline Lanes times_or_zero(Lanes a, Lanes b) noexcept nogil:
    return where((a != 0.0) & (b != 0.0), a * b, 0.0)


cdef inline Lanes arithmetic(int operation, Lanes* x, Lanes* factors) noexcept nogil:
    """`operation` is known at compile time, so what it does not use is never loaded.

    Nothing is fused: a residual that is exactly 0 in NumPy is exactly 0 here, and at its kink.
    """
    cdef Lanes a = x[0] * factors[0], b = x[1] * factors[1]
    cdef Lanes c = x[2] * factors[2], d = x[3] * factors[3], bare = x[0]
    if operation == op.SUM:
        return a + b
    if operation == op.SUM_OF_THREE:
        return a + b + c
    if operation == op.PRODUCT:
        return x[0] * x[1]
    if operation == op.PRODUCT_SUM:
        return x[0] * x[1] * factors[0] + c
    if operation == op.SUM_PRODUCT:
        return (a + b) * x[2]
    if operation == op.PRODUCT_OF_THREE:
        return x[0] * x[1] * x[2]
    if operation == op.SUM_OF_PRODUCTS:
        return x[0] * x[1] * factors[0] + x[2] * x[3] * factors[2]
    if operation == op.QUOTIENT:
        return a / b
    if operation == op.PRODUCT_OR_ZERO:
        return times_or_zero(x[0], x[1])
    if operation == op.PRODUCT_SUM_OR_ZERO:
        return times_or_zero(x[0], x[1]) * factors[0] + c
    if operation == op.SUM_PRODUCT_OR_ZERO:
        return times_or_zero(a + b, x[2])
    if operation == op.PRODUCT_OF_THREE_OR_ZERO:
        return times_or_zero(times_or_zero(x[0], x[1]), x[2])
    if operation == op.SUM_OF_PRODUCTS_OR_ZERO:
        return times_or_zero(x[0], x[1]) * factors[0] + times_or_zero(x[2], x[3]) * factors[2]
    if operation == op.QUOTIENT_OR_ZERO:
        return div_or_zero(a, b)
    if operation == op.IF_LESS:
        return where(a < b, c, d)
    if operation == op.IF_AT_MOST:
        return where(a <= b, c, d)
    if operation == op.IF_EQUAL:
        return where(a == b, c, d)
    if operation == op.STEP:
        return where(a > b, splat(a, 0.5), 0.0) + where(a >= b, splat(a, 0.5), 0.0)
    if operation == op.MAXIMUM:
        return where((a > b) | (a != a), a, b)
    if operation == op.MINIMUM:
        return where((a < b) | (a != a), a, b)
    if operation == op.ABS:
        return magnitude(bare)
    if operation == op.SIGN:
        return where(magnitude(bare) > 0.0, times_sign(splat(a, 1.0), bare), bare)
    return root(a)


# Each group of functions shares a loop. The commonest are alone, and keep their constants in
# registers. As types, the groups spare the compiler a copy of every function in every loop.

cdef struct Exp:
    char unused

cdef struct Expm1:
    char unused

cdef struct Log:
    char unused

cdef struct Log1p:
    char unused

cdef struct Log1pUnit:
    char unused

cdef struct Elementary:
    char unused

cdef struct Erf:
    char unused

cdef struct Normal:
    char unused

cdef struct Gamma:
    char unused

ctypedef fused Group:
    Exp
    Expm1
    Log
    Log1p
    Log1pUnit
    Elementary
    Erf
    Normal
    Gamma


cdef inline Lanes function(Group* group, int operation, Lanes a, Lanes b) noexcept nogil:
    if Group is Exp:
        return exp(a)
    elif Group is Expm1:
        return expm1(a)
    elif Group is Log:
        return log(a)
    elif Group is Log1p:
        return log1p(a)
    elif Group is Log1pUnit:
        return log1p_unit(a)
    elif Group is Elementary:
        if operation == op.LOG1PMX:
            return log1pmx(a)
        elif operation == op.LOG1MEXP:
            return log1mexp(a)
        elif operation == op.POWER:
            return power(a, b)
        elif operation == op.TANH:
            return tanh(a)
        elif operation == op.COSH:
            return cosh(a)
        elif operation == op.SINH:
            return sinh(a)
        return arctan(a)
    elif Group is Erf:
        return erf(a, b)
    elif Group is Normal:
        if operation == op.ERFC:
            return erfc(a)
        elif operation == op.NDTR:
            return ndtr(a)
        elif operation == op.LOG_NDTR:
            return log_ndtr(a)
        elif operation == op.NORMAL_HAZARD:
            return normal_hazard(a)
        return normal_hazard_excess(a)
    else:
        if operation == op.GAMMALN:
            return gammaln(a)
        elif operation == op.DIGAMMA:
            return digamma(a)
        elif operation == op.TRIGAMMA:
            return trigamma(a)
        elif operation == op.DIGAMMA_MINUS_LOG:
            return digamma_minus_log(a)
        elif operation == op.TRIGAMMA_MINUS_INVERSE:
            return trigamma_minus_inverse(a)
        elif operation == op.GAMMALN_DIFFERENCE:
            return gammaln_difference(a, b)
        elif operation == op.DIGAMMA_DIFFERENCE:
            return digamma_difference(a, b)
        elif operation == op.TRIGAMMA_DIFFERENCE:
            return trigamma_difference(a, b)
        elif operation == op.GAMMALN_EXCESS:
            return gammaln_excess(a, b)
        elif operation == op.DIGAMMA_EXCESS:
            return digamma_excess(a, b)
        return trigamma_excess(a, b)
