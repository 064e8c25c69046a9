"""Tensors as the kernels read and write them."""

import ctypes
import mmap
import sys
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

_CPU = torch.device("cpu")
_FLOAT16_MAX = torch.finfo(torch.float16).max
_HUGE_PAGES_FROM = 1 << 22 if sys.platform == "linux" else sys.maxsize  # Bytes, as in NumPy.


class _Exporter:
    """`Tensor.__dlpack__` without its checks, which cost more than a small loss does."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def __dlpack__(self, **options: Any) -> Any:
        return torch._C._to_dlpack_versioned(self.tensor)


def view(data: Any) -> Any:
    """A tensor's memory as an array, for the length of one call. Anything else is left as it is.

    `Tensor.numpy` would forbid resizing the tensor ever after.
    """
    if data is None or type(data) is float or not isinstance(data, Tensor):  # The last is slow.
        return data
    if data.is_neg() or data._is_zerotensor():  # Its memory does not hold its values.
        data = data.clone()
    exporter: Any = _Exporter()
    if data.dtype is torch.bfloat16:
        exporter.tensor = data.view(torch.int16)
        return np.from_dlpack(exporter).view(ml_dtypes.bfloat16)
    exporter.tensor = data
    return np.from_dlpack(exporter)


def scalar(value: float, dtype: torch.dtype) -> Tensor:
    if -_FLOAT16_MAX < value < _FLOAT16_MAX:
        return torch.scalar_tensor(value, dtype=dtype, device=_CPU)
    # Made directly, a number that overflows is an error, and not infinite.
    return torch.scalar_tensor(value, dtype=torch.float64, device=_CPU).to(dtype)


def with_huge_pages(fresh: Tensor) -> Tensor:
    """Ask for huge pages under a tensor not yet written, as NumPy does for its large arrays.

    Faulting in a large gradient 4 KB at a time takes several times as long as computing it.
    """
    if fresh.nbytes >= _HUGE_PAGES_FROM:
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        start, size = fresh.data_ptr() + skipped, fresh.nbytes - skipped
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return fresh
