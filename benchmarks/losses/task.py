"""What a loss case asks of every library, and the data it is asked on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from benchmarks.harness import near

# Up to this many classes the count is kept as given, so compilers can specialise on it.
FEW_CLASSES = 32
ON_CLASSES = {
    "categorical_cross_entropy",
    "softmax_cross_entropy",
    "softmax_focal",
    "kl_divergence",
    "softmax_kl_divergence",
    "entropy",
    "distillation",
    "softmax_entropy",
}
WITHOUT_TRUTH = {"entropy", "softmax_entropy"}
_BINARY = {"binary_cross_entropy", "sigmoid_cross_entropy", "sigmoid_focal"}
_BINARY |= {"hinge", "squared_hinge"}


@dataclass(frozen=True)
class Task:
    """The data is the loss's arrays, then `v` for "hessp" or the weights if there are any."""

    loss: str
    mode: Literal["value", "grad", "hess", "hessp", "unreduced"] = "grad"
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: Literal["real", "mask", "masked array"] | None = None
    truth: str | None = None  # a dtype, "one-hot" or "soft"
    layout: Literal["strided", "Fortran"] | None = None
    values: Literal["saturated", "subnormal", "masked classes"] | None = None
    out: bool = False

    @property
    def axis(self) -> int:
        return self.options.get("axis", -1)

    def prediction(self, data: tuple) -> Any:
        return data[0 if self.loss in WITHOUT_TRUTH else 1]

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> tuple:
        sizes = [near(rng, shape[0]), *shape[1:]]
        if self.loss in ON_CLASSES and shape[self.axis] > FEW_CLASSES:
            sizes[self.axis] = near(rng, shape[self.axis])
        z = self._scores(rng, sizes, dtype)
        if self.loss in ON_CLASSES:
            arrays = self._class_arrays(rng, z)
            del sizes[self.axis]
        else:
            arrays = self._elementwise_arrays(rng, z)
        if self.mode == "hessp":
            arrays.append(rng.standard_normal(z.shape, dtype))
        if self.weights:
            weights = rng.random(sizes, dtype)
            arrays.append(weights if self.weights == "real" else weights < 0.7)
        if self.layout == "strided":
            return tuple(np.repeat(array, 2, axis=-1)[..., ::2] for array in arrays)
        return tuple(map(np.asfortranarray, arrays) if self.layout else arrays)

    def _scores(self, rng: np.random.Generator, sizes: list[int], dtype: str) -> np.ndarray:
        z = rng.standard_normal(sizes, dtype)
        underflow = np.log(np.finfo(dtype).tiny)
        if self.values == "saturated":
            z *= -underflow
        elif self.values == "subnormal":
            z += np.where(rng.random(sizes) < 0.5, underflow - 5, 0)
        elif self.values == "masked classes":
            z[..., 1:][rng.random(sizes)[..., 1:] < 0.9] = -np.inf
        return z

    def _elementwise_arrays(self, rng: np.random.Generator, z: np.ndarray) -> list[np.ndarray]:
        if self.loss in _BINARY:
            y = rng.random(z.shape, z.dtype)
            y = y if self.truth == "soft" else y < 0.5
        elif self.loss in ("poisson_nll", "tweedie_nll"):
            y = rng.poisson(2, z.shape)
        elif self.loss == "gamma_nll":
            y = rng.gamma(2, size=z.shape)
        else:
            y = rng.standard_normal(z.shape, z.dtype)
        y = y.astype(z.dtype if self.truth in (None, "soft") else self.truth, copy=False)
        if self.loss == "binary_cross_entropy":
            return [y, 1 / (1 + np.exp(-z))]
        if self.loss == "gaussian_nll":
            return [y, z, rng.standard_normal(z.shape, z.dtype)]
        return [y, z]

    def _class_arrays(self, rng: np.random.Generator, z: np.ndarray) -> list[np.ndarray]:
        def distribution(scores: np.ndarray) -> np.ndarray:
            return np.exp(scores) / np.exp(scores).sum(self.axis, keepdims=True)

        if self.loss == "distillation":
            return [z + rng.standard_normal(z.shape, z.dtype), z]
        pred = z if self.loss.startswith("softmax") else distribution(z)
        if self.loss in WITHOUT_TRUTH:
            return [pred]
        if self.truth == "soft" or self.loss.endswith("divergence"):
            return [distribution(rng.standard_normal(z.shape, z.dtype)), pred]
        classes = z.shape[self.axis]
        y = rng.integers(classes, size=np.delete(z.shape, self.axis))
        if self.values == "masked classes":
            np.put_along_axis(z, y[..., None], 1.0, -1)
        if "ignore_index" in self.options:
            y[rng.random(y.shape) < 0.3] = self.options["ignore_index"]
        if self.truth == "one-hot":
            return [(y[..., None] == np.arange(classes)).astype(z.dtype), pred]
        return [y.astype(self.truth or y.dtype), pred]
