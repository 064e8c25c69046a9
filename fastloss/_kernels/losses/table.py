"""The compiled formulas, by family. The build generates each family's module from its rows."""

from typing import NamedTuple

ELEMENTS = "loops/elements.pxi"


class Formula(NamedTuple):
    name: str  # For the loop over elements, also the name of its function.
    nanoseconds: float  # For a float32 element, roughly: it decides how many threads pay.
    parameters: str | None = None  # Their struct. Python gives its fields by name.
    scratch: int = 0  # See `Formula` in driver/formula.pyx.
    # A class loss names its parameters here, in place of a struct. Those it leaves out are 0.
    numbers: tuple[str, ...] = ()

    # The function is called with its struct, if any, then these inputs, then its Terms.
    inputs: tuple[str, ...] = ("y", "pred")  # Or "residual", or "array" for an array parameter.
    predictions: int = 1  # With more, the Terms of the others come last.
    # A CPU overlaps two short loops better than one long one. So `lesser_odds` gets its own loop.
    on_logit: bool = False
    # Beside this formula, the tests for options show in the time. It gets a loop without them.
    short: bool = False


class Family(NamedTuple):
    source: str  # The .pxd with the formulas. The module is named after it, with "_kernels".
    loop: str  # The template that defines `run(Loss*, Block*)`.
    formulas: list[Formula]
    only_float64_values: bool = False


RESIDUAL = ("residual",)

FAMILIES = [
    Family(
        "losses.regression",
        ELEMENTS,
        [
            Formula("squared_error", 0.1, inputs=RESIDUAL, short=True),
            Formula("pinball", 0.1, "Pinball", inputs=RESIDUAL, short=True),
            Formula("huber", 0.1, "Huber", inputs=RESIDUAL, short=True),
            Formula("pseudo_huber", 0.2, "PseudoHuber", inputs=RESIDUAL),
            Formula("log_cosh", 0.4, inputs=RESIDUAL),
        ],
    ),
    Family(
        "losses.likelihood",
        ELEMENTS,
        [
            Formula("poisson", 0.15, short=True),
            Formula("gamma", 0.15, short=True),
            Formula("tweedie", 0.25, "Tweedie"),
            Formula("gaussian", 0.25, inputs=RESIDUAL, predictions=2),
        ],
    ),
    Family(
        "losses.binary",
        ELEMENTS,
        [
            Formula("binary_cross_entropy", 0.3, "BinaryCrossEntropy"),
            Formula(
                "sigmoid_cross_entropy",
                0.3,
                "SigmoidOptions",
                inputs=("y", "pred", "array"),
                on_logit=True,
            ),
            Formula("sigmoid_focal", 0.5, "SigmoidFocal", on_logit=True),
            Formula("hinge", 0.1, short=True),
            Formula("squared_hinge", 0.1, short=True),
            Formula("expit", 0.15, inputs=("pred",), on_logit=True),
            Formula("log_expit", 0.2, inputs=("pred",), on_logit=True),
        ],
    ),
    Family(
        "metrics.regression.errors",
        ELEMENTS,
        [
            Formula("squared", 0.1, inputs=RESIDUAL, short=True),
            Formula("sloped", 0.1, "Slopes", inputs=RESIDUAL, short=True),
            Formula("percentage", 0.15),
            Formula("squared_log", 0.4),
            Formula("deviance", 1.0, "Deviance"),
        ],
        only_float64_values=True,
    ),
    Family(
        "losses.softmax",
        "loops/rows/softmax_losses.pxi",
        [
            Formula("softmax_cross_entropy", 0.35, numbers=("smoothing", "z_loss")),
            Formula("softmax_kl_divergence", 0.6),
            Formula("softmax_focal", 0.4, scratch=2, numbers=("gamma",)),
        ],
    ),
    Family(
        "losses.probabilities",
        "loops/rows/probabilities.pxi",
        [
            Formula(
                "categorical_cross_entropy",
                0.2,
                numbers=("smoothing", "eps", "eps_single", "minus_log_eps"),
            ),
            Formula("kl_divergence", 0.4),
            Formula("entropy", 0.3),
        ],
    ),
    Family(
        "losses.distillation",
        "loops/rows/distillation.pxi",
        [
            Formula("forward_kl", 1.0, scratch=3, numbers=("temperature",)),
            Formula("reverse_kl", 1.0, scratch=3, numbers=("temperature",)),
            Formula("jensen_shannon", 1.3, scratch=3, numbers=("temperature",)),
            Formula("softmax_entropy", 0.5, scratch=3, numbers=("temperature",)),
        ],
    ),
    Family(
        "losses.distances",
        "loops/rows/distances.pxi",
        [
            Formula("multiclass_hinge", 0.2),
            Formula("cosine_distance", 0.25),
            Formula("triplet", 0.4, numbers=("margin",), predictions=3),
            Formula("ensemble_crps", 2.0, scratch=10, numbers=("fair",)),
        ],
    ),
    Family(
        "losses.special_rows",
        "loops/rows/special.pxi",
        [Formula("softmax", 0.3), Formula("log_softmax", 0.3), Formula("logsumexp", 0.25)],
    ),
]
