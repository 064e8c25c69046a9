"""All that a fit, a booster or an adapter may ask of a loss beyond its public methods."""

import math
from typing import Any

from fastloss._core.errors import Shape, needs_define, not_a_loss
from fastloss._core.spec import Pairing, Spec
from fastloss._kernels.arrays.scalars import Extended as Extended
from fastloss._kernels.driver.call import Separate as Separate
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses.base import Array, BaseLoss, Loss
from fastloss._losses.families.regression import MSE
from fastloss._losses.targets import Targets as Targets
from fastloss._losses.targets import read_targets as read_targets
from fastloss._losses.targets import refuse_parameters_by_row as refuse_parameters_by_row
from fastloss._losses.targets import stand_in
from fastloss._losses.truth import count_classes as count_classes
from fastloss._losses.truth import implied_classes as implied_classes

# Consumers compute these in their own fused loops. Every other method they call, overridden or not.
_COMPUTED = ("__call__", "value_and_grad", "grad_and_hess", "hessp")

_SQUARES: Loss = MSE()


def checked_spec(loss: object, *, whole_data: bool = False, any_call: bool = False) -> Spec:
    """Every consumer's first call: it refuses what the rest of this module cannot honour.

    A consumer that gives the loss all the rows at once, through `bind`, says `whole_data`. Only
    then may the loss couple rows, and it has no use for the functions below. Nor has one that
    says `any_call`, and passes its own arguments on to the loss's methods, whatever they are.
    """
    if not isinstance(loss, BaseLoss):
        raise not_a_loss(loss)
    for cls in type(loss).__mro__:
        if cls.__module__.partition(".")[0] == "fastloss":
            break
        for name in _COMPUTED:
            if name in vars(cls):
                raise needs_define(
                    f"{cls.__name__} overrides {name}, which the fused loops here would ignore"
                )
    if loss.spec.own_call and not any_call:
        raise TypeError(
            f"{type(loss).__name__} is not a loss of one truth and one prediction for each row, "
            "which is what this takes; call the loss itself, or use fastloss.torch.wrap"
        )
    if loss.spec.couples_rows and not whole_data:
        raise TypeError(
            f"{type(loss).__name__} compares rows with each other, so it cannot be computed on "
            "chunks, batches or picked rows and then added up; call it on all the rows at once"
        )
    return loss.spec


def refuse_rows_without_classes(loss: object) -> None:
    """For a fit, which reads a row of scores as one for each class."""
    if isinstance(loss, Loss) and loss.spec.row_holds in ("members", "coordinates"):
        raise TypeError(
            f"{type(loss).__name__} takes a row of {loss.spec.row_holds}, which no linear model or "
            "booster here predicts; to train on it, use its gradient or fastloss.torch.wrap"
        )


def without_subclass(loss: BaseLoss) -> Any:
    """The same loss, of the built-in or defined class that a user's subclass derives from."""
    own = loss._own_class()
    return loss if type(loss) is own else own(**loss._parameters())


def layout(loss: BaseLoss, truth: Shape | None, pred: Shape, weight: Shape | None) -> Pairing:
    """The loss's rules for shapes and weights, with its errors, for arrays that need not exist."""
    shapes = (truth, pred, weight)
    return loss._kernel.layout(*(None if s is None else stand_in(s) for s in shapes))


def totals(
    loss: BaseLoss, y_true: Any, y_pred: Any, sample_weight: Any
) -> tuple[Extended, Extended, int]:
    """The numerator and the denominator of the mean over samples, and the number of samples."""
    return loss._kernel.totals(y_true, y_pred, sample_weight)


def mass_depends_on_truth(loss: BaseLoss) -> bool:
    """Whether the truth's values count in the mean's denominator, beside weights and masks."""
    return any(getattr(loss, name, None) is not None for name in ("class_weight", "ignore_index"))


def per_sample(loss: BaseLoss) -> Any:
    """The loss whose mean `finish` takes: `loss` itself, unless its coupling is "total"."""
    return _SQUARES if loss.spec.coupling == "total" else loss


def finish(loss: BaseLoss, mean: Any) -> tuple[Extended, Extended, Extended]:
    """The loss as a function of the mean of `per_sample(loss)`: its value, slope and curvature.

    With `g` and `H` of that mean, the gradient is `slope*g` and the Hessian is
    `slope*H + curvature*g*g'`. At a kink both factors are 0, and beyond the finite they are NaN.
    """
    mean = Extended(mean)
    if loss.spec.coupling != "total":
        return mean, Extended(1.0), Extended(0.0)
    root = mean.sqrt()
    if not 0 < root < math.inf:
        flat = Extended(0.0 if root == 0 else math.nan)
        return root, flat, flat
    return root, 0.5 / root, -0.25 / root / mean


def checked_mass(loss: BaseLoss, y_true: Any, y_pred: Any, sample_weight: Any) -> Extended:
    """The mean's denominator, after validating the truth and the weights. Computes no loss."""
    return loss._kernel.checked_mass(y_true, y_pred, sample_weight)


def fill(
    loss: BaseLoss,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    reduction: str,
    *,
    values: Any = None,
    grad: Array | None = None,
    upstream: Any = None,
) -> Any:
    """The value of any loss. Unreduced, it goes into `values`; a gradient goes into `grad`."""
    result = loss._kernel.evaluate(
        y_true, y_pred, sample_weight, reduction, grad is not None, grad, upstream, values
    )
    if values is not None:
        return None
    return result if grad is None else result[0]


def fill_hessp(
    loss: Any, y_true: Any, y_pred: Any, v: Any, sample_weight: Any, reduction: str, out: Array
) -> None:
    """Write the Hessian of any loss, times `v`, into `out`."""
    if loss.spec.coupling == "total":
        loss.hessp(y_true, y_pred, v, sample_weight=sample_weight, out=out)
    else:
        loss._kernel.product(y_true, y_pred, v, sample_weight, reduction, out)


def fill_for_boosting(
    loss: BaseLoss,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    grad: Array,
    hess: Array,
    *,
    scale: float = 1.0,
    ceiling: float = math.inf,
    class_factor: float = 1.0,
) -> None:
    """Write `scale` times each sample's gradient and positive stand-in for its Hessian's diagonal.

    `grad` and `hess` have any float type and strides. An elementwise stand-in is at most `ceiling`,
    which it reaches at a kink. A class loss's is multiplied by `class_factor`.
    """
    loss._kernel.boosting(y_true, y_pred, sample_weight, grad, hess, scale, ceiling, class_factor)


def compiled(loss: BaseLoss) -> Kernel:
    """An opaque handle, for a Cython loop that runs the loss without the GIL."""
    return loss._kernel
