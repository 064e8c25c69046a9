# fastloss: per instruction set
# distutils: define_macros=FASTLOSS_BUNDLES=1
"""The loop for losses in which a sample is one element, and the table of those losses."""

from libc.math cimport NAN

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.loops.domains cimport *
from fastloss._kernels.losses.binary cimport *
from fastloss._kernels.losses.likelihood cimport *
from fastloss._kernels.losses.regression cimport *
from fastloss._kernels.loops.terms cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.loops.sums cimport *


cdef struct WeightsOnly:  # No loss: for the denominator of a mean.
    double unused


ctypedef fused Loss:
    WeightsOnly
    SquaredError
    Pinball
    Huber
    PseudoHuber
    LogCosh
    Poisson
    Gamma
    Tweedie
    Gaussian
    BinaryCrossEntropy
    SigmoidCrossEntropy
    SigmoidFocal
    Hinge
    SquaredHinge
    Expit
    LogExpit


# A CPU overlaps two short loops better than one long one. So these formulas get their exponential
# from a loop of its own, as `Terms.odds`.
ctypedef fused OnLogit:
    SigmoidCrossEntropy
    SigmoidFocal
    Expit
    LogExpit


# Beside these formulas, the tests for options show in the time. They get a loop without them.
ctypedef fused Short:
    SquaredError
    Pinball
    Huber
    Poisson
    Gamma
    Hinge
    SquaredHinge


cdef inline bint takes_second(Loss loss) noexcept nogil:
    if Loss is SigmoidCrossEntropy:
        return loss.pos_weight < 0
    else:
        return Loss is Gaussian


cdef inline void formula(Loss loss, Lanes y, Lanes pred, Terms[Lanes]* t) noexcept nogil:
    if Loss is SquaredError:
        squared_error(pred - y, t)
    elif Loss is Pinball:
        pinball(loss, pred - y, t)
    elif Loss is Huber:
        huber(loss, pred - y, t)
    elif Loss is PseudoHuber:
        pseudo_huber(loss, pred - y, t)
    elif Loss is LogCosh:
        log_cosh(pred - y, t)
    elif Loss is Poisson:
        poisson(y, pred, t)
    elif Loss is Gamma:
        gamma(y, pred, t)
    elif Loss is Tweedie:
        tweedie(loss, y, pred, t)
    elif Loss is Gaussian:
        gaussian(pred - y, t)
    elif Loss is BinaryCrossEntropy:
        binary_cross_entropy(loss, y, pred, t)
    elif Loss is SigmoidCrossEntropy:
        sigmoid_cross_entropy(loss, y, pred, t)
    elif Loss is SigmoidFocal:
        sigmoid_focal(loss, y, pred, t)
    elif Loss is Hinge:
        hinge(y, pred, t)
    elif Loss is SquaredHinge:
        squared_hinge(y, pred, t)
    elif Loss is Expit:
        expit(pred, t)
    elif Loss is LogExpit:
        log_expit(pred, t)


def entries():
    """For each kernel's name, its address and its rough nanoseconds per float32 element."""
    return {
        "weights_only": (address[WeightsOnly](NULL), 0.05),
        "squared_error": (address[SquaredError](NULL), 0.1),
        "pinball": (address[Pinball](NULL), 0.1),
        "huber": (address[Huber](NULL), 0.1),
        "pseudo_huber": (address[PseudoHuber](NULL), 0.2),
        "log_cosh": (address[LogCosh](NULL), 0.4),
        "poisson": (address[Poisson](NULL), 0.15),
        "gamma": (address[Gamma](NULL), 0.15),
        "tweedie": (address[Tweedie](NULL), 0.25),
        "gaussian": (address[Gaussian](NULL), 0.25),
        "binary_cross_entropy": (address[BinaryCrossEntropy](NULL), 0.3),
        "sigmoid_cross_entropy": (address[SigmoidCrossEntropy](NULL), 0.3),
        "sigmoid_focal": (address[SigmoidFocal](NULL), 0.5),
        "hinge": (address[Hinge](NULL), 0.1),
        "squared_hinge": (address[SquaredHinge](NULL), 0.1),
        "expit": (address[Expit](NULL), 0.15),
        "log_expit": (address[LogExpit](NULL), 0.2),
    }


include "../loops/elements.pxi"
