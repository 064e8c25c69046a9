"""The table's definitions, evaluated and differentiated with mpmath."""

import itertools
import sys

import mpmath
import numpy as np

# Enough to add the smallest float64 to 1 and keep all of its digits.
mp = mpmath.mp.clone()
mp.prec = 1400
_clock = itertools.count()


class Traced:
    """A number that remembers its slope with respect to each operand that is not a constant."""

    def __init__(self, value, *operands, is_input=False):
        self.value, self.time = value, next(_clock)
        self.operands = [pair for pair in operands if pair[0].varies]
        self.varies = is_input or bool(self.operands)

    def __add__(self, other):
        other = number(other)
        return Traced(self.value + other.value, (self, 1), (other, 1))

    def __mul__(self, other):
        other = number(other)
        return Traced(self.value * other.value, (self, other.value), (other, self.value))

    def __pow__(self, power):
        value = self.value**power
        return Traced(value, (self, power * value / self.value if self.value else power == 1))

    def __abs__(self):
        return self * mp.sign(self.value)

    def __neg__(self):
        return Traced(-self.value, (self, -1))

    def __sub__(self, other):
        other = number(other)
        return Traced(self.value - other.value, (self, 1), (other, -1))

    def __rsub__(self, other):
        return number(other) - self

    def __truediv__(self, other):
        return self * number(other) ** -1

    def __rtruediv__(self, other):
        return self**-1 * other

    def __lt__(self, other):
        return self.value < number(other).value

    def __gt__(self, other):
        return self.value > number(other).value

    __radd__, __rmul__ = __add__, __mul__

    def slopes(self, inputs):
        seen, stack = {self}, [self]
        while stack:
            fresh = {operand for operand, _ in stack.pop().operands} - seen
            seen |= fresh
            stack += fresh
        found = {self: mp.one}
        for node in sorted(seen, key=lambda node: -node.time):
            for operand, slope in node.operands:
                found[operand] = found.get(operand, 0) + found[node] * slope
        return [found.get(x, mp.zero) for x in inputs]


def number(x):
    return x if isinstance(x, Traced) else Traced(mp.mpf(x))


PI = number(mp.pi)


def exp(x):
    # Far beyond float64's range only the exponent matters, and more digits would be very slow.
    value = mp.exp(x.value, prec=mp.prec if abs(x.value) < 3000 else 200)
    return Traced(value, (x, value))


def log(x):
    return Traced(mp.log(x.value), (x, 1 / x.value if x.value else mp.inf))


def xlogy(x, y):
    if x.value:
        return x * log(y)
    return Traced(mp.zero, (x, -mp.inf if x is y else 0))  # x*log(x) is infinitely steep at 0


def ramp(x):
    return x * (x > 0)


def clip(x, low, high):
    return number(low) if x < low else number(high) if x > high else x


def log_softmax(z):
    peak = max(z).value
    gaps = [x - peak for x in z]
    log_total = log(sum(map(exp, gaps)))
    return [gap - log_total for gap in gaps]


def _one_sample(problem, sample):
    """The loss of one sample, and its slopes in the order of the flattened predictions."""
    options = {name: np.asarray(option).tolist() for name, option in problem.options.items()}
    if problem.loss.rows:
        inputs = [Traced(mp.mpf(x), is_input=True) for x in sample[-1]]
        args = [[*map(number, y)] for y in sample[:-1]] + [inputs]
    else:
        inputs = [Traced(mp.mpf(x), is_input=True) for x in sample[1:]]
        args = [number(sample[0]), *inputs]
    loss = number(problem.loss.definition(sys.modules[__name__], *args, **options))
    return loss.value, loss.slopes(inputs)


def _samples(problem):
    return zip(*(array.astype(float).tolist() for array in problem.dense), strict=True)


def long_double(numbers):
    """An array of mpmath numbers, with the digits beyond float64 that long double has room for."""
    numbers = np.asarray(numbers, object)
    with np.errstate(all="ignore"):
        head = numbers.astype(float)
        pairs = zip(numbers.flat, head.flat, strict=True)
        tail = [float(x / h - 1) if h and np.isfinite(h) else 0 for x, h in pairs]
        return head * (1 + np.array(tail, np.longdouble).reshape(head.shape))


def unreduced(problem):
    """Each sample's loss, and the gradients. RMSE has only its one value."""
    results = [_one_sample(problem, sample) for sample in _samples(problem)]
    values, slopes = (np.array(part, object) for part in zip(*results, strict=True))
    if problem.loss.name == "rmse":
        root = mp.sqrt(values.mean())
        values, slopes = np.array(root, object), slopes / (2 * len(values) * (root or 1))
    return tuple(map(long_double, [values, *([slopes] if problem.loss.rows else slopes.T)]))


def hessians(problem):
    """Each sample's Hessian, from differences of its exact gradient, as `(n, inputs, inputs)`."""
    step = mp.ldexp(1, -200)

    def moved(sample, k, by):
        *fixed, row = sample if problem.loss.rows else (sample[0], sample[1:])
        row = [x + by * (i == k) for i, x in enumerate(row)]
        return np.array(_one_sample(problem, [*fixed, *([row] if problem.loss.rows else row)])[1])

    width = problem.pred.shape[-1] if problem.loss.rows else len(problem.predictions)
    return np.array(
        [
            [(moved(sample, k, step) - moved(sample, k, -step)) / (2 * step) for k in range(width)]
            for sample in _samples(problem)
        ],
        float,
    )


def of_all_samples(problem):
    """The summed value and the gradients of a structured row, whose definition takes them all."""
    trace = np.frompyfunc(lambda x: Traced(mp.mpf(x), is_input=True), 1, 1)
    truth = [array.tolist() for array in problem.args[: problem.loss.has_truth]]
    inputs = [trace(array.astype(float)) for array in problem.predictions]
    arguments = *truth, *(array.tolist() for array in inputs)
    total = number(problem.loss.definition(sys.modules[__name__], *arguments, **problem.options))
    grads = (np.array(total.slopes(x.ravel()), float).reshape(x.shape) for x in inputs)
    return float(total.value), *grads
