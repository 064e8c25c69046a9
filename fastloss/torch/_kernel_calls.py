"""Calls a loss on tensors, and on PyTorch's own threads."""

import ctypes
from typing import Any

import torch

from fastloss._kernels.runtime import pool
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.torch._tensors import view

# PyTorch's OpenMP runtime. Where that lacks this entry, fastloss keeps to its own threads.
_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TEAM = ctypes.cast(_PARALLEL, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def on_pytorchs_threads(function: Any, *arguments: Any, **options: Any) -> Any:
    torch.get_num_threads()  # In a new thread, this is what applies `torch.set_num_threads`.
    pool.set_team(_TEAM)
    try:
        return function(*arguments, **options)
    finally:
        pool.set_team(0)


def fill(
    loss: BaseLoss,
    reduction: str,
    pred: Any,
    truth: Any,
    weight: Any,
    values: Any,
    grad: Any,
    upstream: Any,
) -> Any:
    """Write the outputs that are not None, and return the reduced value."""
    return on_pytorchs_threads(
        protocol.fill,
        loss,
        view(truth),
        view(pred),
        view(weight),
        reduction,
        values=False if values is None and reduction == "none" else view(values),
        grad=view(grad),
        upstream=view(upstream),
    )
