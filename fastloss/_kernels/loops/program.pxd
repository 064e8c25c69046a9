# The format of a traced loss's programs, which `_define/program.py` writes.
#
# A slot holds one strip of samples. An operand is a slot times a factor, so that constants cost no
# instruction: a constant itself is a multiple of the slot of ones. Below, a to d are the operands.

cpdef enum:
    SUM  # a + b
    SUM_OF_THREE  # a + b + c
    PRODUCT  # a*b, without the factors
    PRODUCT_SUM  # a*b + c, without b's factor
    SUM_PRODUCT  # (a + b)*c, without c's factor
    PRODUCT_OF_THREE  # a*b*c, without the factors
    SUM_OF_PRODUCTS  # a*b + c*d, without b's and d's factors
    QUOTIENT  # a/b. In float32, a b that is larger than c's factor has the strip redone.
    # The last six again, for derivatives: 0 times anything is 0, and so is 0 over anything.
    PRODUCT_OR_ZERO
    PRODUCT_SUM_OR_ZERO
    SUM_PRODUCT_OR_ZERO
    PRODUCT_OF_THREE_OR_ZERO
    SUM_OF_PRODUCTS_OR_ZERO
    QUOTIENT_OR_ZERO
    IF_LESS  # c if a < b, else d
    IF_AT_MOST
    IF_EQUAL
    STEP  # 1 if a > b, 1/2 if a == b, else 0
    MAXIMUM
    MINIMUM
    ABS
    SIGN
    SQRT
    # Two polynomials, as in _define/pieces.py, of the first slot less the second (unless that is
    # -1). The factors are the lower polynomial and the knot, and the target takes the value. The
    # next instruction is NOTHING. It has the upper polynomial and the slope at the knot, and its
    # target takes the slope.
    PIECES
    EVEN_PIECES
    # The next `target` instructions matter only in the rows where the first slot is 1, not 0. Those
    # rows are moved together if their share is below a factor: float32's, and then float64's.
    BRANCH
    GATHER  # Opens a branch, for each slot that it reads. The target is not written to again.
    SCATTER  # Closes it, for each target that it leaves. The other rows of that hold anything.
    NOTHING

    # The functions of math/, under their own names.
    EXP
    EXPM1
    LOG
    LOG1P
    LOG1P_UNIT
    LOG1PMX
    LOG1MEXP
    POWER
    TANH
    COSH
    SINH
    ARCTAN
    ERF_WITH_BELL  # b is exp(-a^2).
    ERFC
    NDTR
    LOG_NDTR
    NORMAL_HAZARD
    NORMAL_HAZARD_EXCESS
    GAMMALN
    DIGAMMA
    TRIGAMMA
    DIGAMMA_MINUS_LOG
    TRIGAMMA_MINUS_INVERSE
    GAMMALN_DIFFERENCE
    DIGAMMA_DIFFERENCE
    TRIGAMMA_DIFFERENCE
    GAMMALN_EXCESS
    DIGAMMA_EXCESS
    TRIGAMMA_EXCESS

cdef struct Instruction:
    short operation[2]  # For finite numbers, and with limits.
    int target
    int slots[4]
    float singles[4]  # The factors, in both precisions.
    double doubles[4]

# A program is this, its instructions, and then one more for each result, whose `a` is the result.
cdef struct Program:
    int instructions
    int results

cdef enum Result:
    LOSS
    VIOLATION  # 0, or 1 plus the column of the truth that is outside its domain.
    OVERFLOW  # Not finite where a denominator is not, which the quotient would hide. With limits.
    DERIVATIVES  # The gradient's columns, and then those of the Hessian.

cdef enum Purpose:  # The first four are the block's orders.
    FOR_PRODUCT = 4
    FOR_BOOSTING
    PURPOSES

# The slots are the columns of these inputs, those of the direction, the ones, and then temporaries.
cdef struct Programs:
    int truths
    int predictions
    int parameters
    int temporaries
    int strip_bytes
    int needs_double  # Float32 cannot hold one of the factors.
    int offsets[2][<int>PURPOSES]  # For finite numbers, and with limits. In bytes from here.
