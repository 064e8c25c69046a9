"""Random inputs for each family of losses.

A draw takes `(rng, shape, reach)`, where `shape` is the prediction's, and returns the loss's
positional arguments in float64. Magnitudes span `reach` e-folds either side of 1.
"""

import numpy as np

ORDINARY = 3
# The kernels change path when a block holds an extreme, so each range is drawn on its own.
REACHES = {"float32": (ORDINARY, 15, 40, 85, 110), "float64": (ORDINARY, 40, 340, 700, 760)}


def mix(rng, first, second, share=0.5):
    return np.where(rng.random(np.shape(first)) < share, first, second)


def positive(rng, shape, reach):
    return np.exp(np.minimum(rng.uniform(-reach, reach, shape), 709.7))


def signed(rng, shape, reach):
    return rng.choice([-1.0, 1.0], shape) * positive(rng, shape, reach)


def logits(rng, shape, reach):
    z = rng.uniform(-reach, reach, shape)
    if reach == ORDINARY:
        return z
    beyond_exp = any(reach == reaches[-1] for reaches in REACHES.values())
    spread = signed(rng, shape, reach)
    return mix(rng, z, spread if beyond_exp else np.fmod(spread, reach), 0.8)


def probabilities(rng, shape, reach):
    return np.exp(-np.logaddexp(0, rng.uniform(-reach, min(reach, 40), shape)))


def hard(rng, shape, reach):
    return rng.integers(0, 2, shape).astype(float)


def soft(rng, shape, reach):
    return mix(rng, probabilities(rng, shape, reach), hard(rng, shape, reach), 0.8)


def residuals(rng, shape, reach):
    y, r = signed(rng, shape, reach), signed(rng, shape, reach)
    y = y if reach == ORDINARY else mix(rng, y, 0.0)
    return y, y / 2 + (y / 2 + r)


def counts(rng, shape, reach):
    y, z = amounts(rng, shape, reach)
    return mix(rng, y, rng.poisson(1.0, shape)), z


def amounts(rng, shape, reach):
    y = positive(rng, shape, min(reach, 700)) + (1e-44 if reach < 300 else 0)
    return y, mix(rng, logits(rng, shape, reach), np.log(y) + rng.normal(0, 0.1, shape), 0.7)


def signed_amounts(rng, shape, reach):
    y, z = amounts(rng, shape, reach)
    return mix(rng, y, -y), z


def gaussians(rng, shape, reach):
    return *residuals(rng, shape, reach), logits(rng, shape, reach)


def indices(rng, shape, reach):
    return rng.integers(0, shape[-1], shape[:-1])


def one_hot(rng, shape, reach):
    return (indices(rng, shape, reach)[..., None] == np.arange(shape[-1])).astype(float)


def distributions(rng, shape, reach):
    z = rng.uniform(-reach, reach, shape) * rng.random((*shape[:-1], 1))
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sparse_rows(rng, shape, reach):
    """Distributions with some classes taken out, so that not every row sums to 1."""
    return mix(rng, distributions(rng, shape, reach), 0.0, 0.8)


def class_logits(rng, shape, reach):
    """Rows of differing spread, some of them on a large shared offset."""
    per_row = (*shape[:-1], 1)
    offset = 0 if reach == ORDINARY else mix(rng, signed(rng, per_row, 15), 0.0, 0.3)
    return logits(rng, shape, reach) * rng.random(per_row) + offset


def close_student(rng, shape, reach):
    """A teacher, and a student that differs by a little in each class, and by much in a few."""
    teacher, per_row = class_logits(rng, shape, reach), (*shape[:-1], 1)
    noise = rng.normal(size=shape) * np.exp(-rng.uniform(0, min(reach, 30), per_row))
    outliers = mix(rng, rng.normal(0, 2, shape), 0.0, 0.05)
    return teacher, teacher + noise + outliers + mix(rng, rng.normal(0, 40, per_row), 0.0)


def pair(truth, prediction):
    def draw(rng, shape, reach):
        return truth(rng, shape, reach), prediction(rng, shape, reach)

    return draw


def classes(truth, prediction):
    """Like `pair`, but about half of the rows have their best class where the truth has its own."""

    def draw(rng, shape, reach):
        y, pred = pair(truth, prediction)(rng, shape, reach)
        label = y.argmax(-1) if y.shape == shape else y
        shift = mix(rng, pred.argmax(-1) - label, 0)
        order = (np.arange(shape[-1]) + shift[..., None]) % shape[-1]
        return y, np.take_along_axis(pred, order, -1)

    return draw
