"""NumPy, PyTorch and JAX behind the one set of names that the formulas use."""

from types import ModuleType

import numpy as np

_SHARED = "amax asarray clip copysign exp full_like log log1p mean sign sqrt sum where zeros_like"


class ArrayLibrary:
    """Serves jax.numpy as it stands; the others override what they spell or do better."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        for name in _SHARED.split():
            setattr(self, name, getattr(module, name))

    def cast(self, x, like):
        return x.astype(like.dtype, copy=False)

    def expand_dims(self, x, axis):
        return self.module.expand_dims(x, axis)

    def labels(self, y, axis):
        return self.expand_dims(y, axis)

    def pick(self, z, y, axis):
        return self.module.take_along_axis(z, y, axis)

    def one_hot(self, y, like, axis):
        shape = [1] * like.ndim
        shape[axis] = -1
        return self.cast(y == self.module.arange(like.shape[axis]).reshape(shape), like)

    def sigmoid(self, z, e):
        """`e` is exp(-abs(z)), which a compiler shares with the softplus."""
        return self.where(z < 0, e, 1.0) / (1 + e)


class NumPy(ArrayLibrary):
    def __init__(self) -> None:
        super().__init__(np)
        # These skip the Python wrappers of np.sum, np.amax and np.clip.
        self.sum, self.amax, self.clip = np.add.reduce, np.maximum.reduce, np.ndarray.clip

    def sigmoid(self, z, e):
        # A second exp is faster than np.where on an unpredictable condition.
        return 1 / (1 + np.exp(-z))


class Torch(ArrayLibrary):
    def cast(self, x, like):
        return x.to(like.dtype)

    def expand_dims(self, x, axis):
        return x.unsqueeze(axis)

    def labels(self, y, axis):
        return y.unsqueeze(axis).long()

    def pick(self, z, y, axis):
        return z.gather(axis, y)
