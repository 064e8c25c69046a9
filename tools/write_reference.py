"""Writes docs/reference.md from the docstrings: python tools/write_reference.py"""

import inspect
import re
from itertools import groupby
from pathlib import Path

import fastloss

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
FAMILIES = {
    "fastloss._losses.families.regression": "Regression, with `r = y_pred - y_true`",
    "fastloss._losses.families.likelihood": "Likelihoods",
    "fastloss._losses.families.distributions": "Predicted distributions",
    "fastloss._losses.families.binary": "Binary targets",
    "fastloss._losses.families.softmax": "Classes, from logits",
    "fastloss._losses.families.distillation": "Distillation",
    "fastloss._losses.families.probabilities": "Classes, from probabilities",
    "fastloss._losses.coupled.cox": "Survival",
    "fastloss._losses.coupled.ranking": "Ranking",
    "fastloss._losses.coupled.dice": "Overlap",
    "fastloss._losses.families.margins": "Classes, from scores",
    "fastloss._losses.families.ensembles": "Ensemble forecasts",
    "fastloss._losses.families.embeddings": "Embeddings",
    "fastloss._losses.families.ctc": "Sequences",
    "fastloss.special": "`fastloss.special`",
}
# What is to be predicted, the usual loss, and the others. Names in backticks become links.
JOBS = [
    ("a mean", "`mse`", "outliers: `huber`, `log_cosh`; uneven costs: `expectile`"),
    ("a median or quantiles", "`mae`, `pinball`", "intervals: a vector of quantiles"),
    ("a mean and its spread", "`gaussian_nll`", "outliers: `gaussian_crps`, `student_t_nll`"),
    ("samples of a forecast", "`ensemble_crps`", ""),
    (
        "a count",
        "`poisson_nll`",
        "more variance: `negative_binomial_nll`; extra zeros: `zero_inflated_poisson_nll`",
    ),
    ("a positive amount", "`gamma_nll`", "some exact zeros: `tweedie_nll`"),
    ("a proportion", "`beta_nll`", "exact 0 or 1: `sigmoid_cross_entropy`"),
    ("a censored time", "`aft_nll`", "relative risks, strata or delayed entry: `cox_nll`"),
    ("yes or no", "`sigmoid_cross_entropy`", "rare positives: `sigmoid_focal`; a margin: `hinge`"),
    (
        "one of several classes",
        "`softmax_cross_entropy`",
        "rare classes: `softmax_focal`; a margin: `multiclass_hinge`; a teacher: `distillation`",
    ),
    ("a class for each pixel", "`softmax_dice`", "masks that overlap: `sigmoid_dice`"),
    ("an order within groups", "`listwise_softmax`", "pairs, or NDCG: `pairwise_logistic`"),
    ("an embedding", "`info_nce`", "chosen negatives: `triplet`; a target: `cosine_distance`"),
    ("a sequence with no alignment", "`ctc`", ""),
]
SHARED = ("sample_weight", "reduction", "return_grad", "out")
INTRODUCTION = """\
# Reference

<!-- Written by tools/write_reference.py from the docstrings. -->

![The per-sample losses as curves over the prediction](losses.svg)

| to predict | start with | or, for |
|---|---|---|
{jobs}

For any other cost, [define a loss](define.md).

Each loss gives one sample's value by the formula shown. `...` stands for `sample_weight`,
`reduction`, `return_grad` and `out`, which [Using a loss](usage.md) explains with the classes'
methods. The functions of `fastloss.special` have `scipy.special`'s signatures, for real input.

```pycon
>>> import numpy as np, fastloss

```
"""


def call_of(function) -> str:
    signature = inspect.signature(function)
    is_loss = "return_grad" in signature.parameters
    own = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if not (is_loss and parameter.name in SHARED)
    ]
    text = f"{function.__name__}{inspect.Signature(own)}"
    return text.removesuffix(")") + ", ...)" if is_loss else text


def entry(function) -> str:
    classes = [
        f", `{name}`"
        for name, value in inspect.getmembers(fastloss, inspect.isclass)
        if (value.__doc__ or "").startswith(f"`{function.__name__}` ")
    ]
    prose, prompt, example = inspect.getdoc(function).partition(">>>")
    return (
        f"### `{function.__name__}`{''.join(classes)}\n\n`{call_of(function)}`\n\n"
        f"{prose}```pycon\n{prompt}{example}\n\n```\n"
    )


def job_table(entries: list[str]) -> str:
    headings = (re.findall(r"\w+", text.partition("\n")[0]) for text in entries)
    anchors = {names[0]: "-".join(names).lower() for names in headings}
    rows = "\n".join(f"| {' | '.join(job)} |" for job in JOBS)
    return re.sub(r"`(\w+)`", lambda name: f"[{name[0]}](#{anchors[name[1]]})", rows)


def page() -> str:
    functions = [
        value
        for module in (fastloss, fastloss.special)
        for value in (getattr(module, name) for name in module.__all__)
        if inspect.isfunction(value) and value.__module__ in FAMILIES
    ]
    functions.sort(key=lambda f: (list(FAMILIES).index(f.__module__), f.__code__.co_firstlineno))
    parts = [INTRODUCTION.format(jobs=job_table([*map(entry, functions)]))]
    for family, members in groupby(functions, lambda function: function.__module__):
        parts += [f"## {FAMILIES[family]}\n", *map(entry, members)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
