"""What a fit asks of a defined loss: its spec, its best constant and its stand-in Hessian."""

import numpy as np
import own_losses as own
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastloss
from fastloss import define
from fastloss._losses import protocol


def huber_by_minimum(y, p):
    inner = np.minimum(abs(p - y), 2)
    return inner * (abs(p - y) - inner / 2)


def tukey(y, p):
    return 1 - np.maximum(1 - ((p - y) / 4.685) ** 2, 0) ** 3


@pytest.mark.parametrize(
    ("loss", "smooth", "convex"),
    [
        (own.Asymmetric(), True, True),
        (own.Asymmetric(over=[1, 2]), True, False),
        (own.Asymmetric(over=-1), True, False),
        (own.Newsvendor(), False, True),
        (own.Newsvendor(margin=-4), False, False),
        (own.Huber(), True, True),
        (own.Huber(delta=1e7), True, True),
        (own.Huber(delta=1e-5), True, True),
        (own.Cauchy(), True, False),
        (own.Linex(), True, True),
        (own.Poisson(), True, True),
        (own.Laplace(), False, False),
        (own.Interval(), True, True),
        (define(huber_by_minimum)(), True, None),
        (define(tukey)(), True, False),
        (define(lambda y, p: abs(p - y))(), False, True),
        (define(lambda y, p: abs(p - y) ** 1.5)(), True, None),
        (define(lambda y, p: np.sqrt(abs(p - y)))(), False, False),
        (define(lambda y, p: (0.9 - (y < p)) * (y - p))(), False, True),
        (define(lambda y, p: np.maximum(0, 1 - y * p))(), False, True),
        (define(lambda y, p: np.maximum(0, 1 - y * p) ** 2)(), True, None),
        (define(lambda y, p: np.minimum((p - y) ** 2, 1e6))(), False, False),
        (define(lambda y, p: (p - y) ** 2 + (p > y))(), False, False),
        (define(lambda y, p: np.where(abs(p - y) < 1, (p - y) ** 2, abs(p - y)))(), False, False),
        (define(lambda y, p: np.where(y > 0, 2, 1) * (p - y) ** 2 + abs(y))(), True, True),
        (define(lambda y, p: 1 / (p - y) ** 2)(), None, False),
        (define(lambda y, a, b: np.sqrt((a - y) ** 2 + b**2))(), False, None),
    ],
)
def test_smooth_and_convex(loss, smooth, convex):
    assert smooth in (loss.spec.smooth, None)
    assert convex in (loss.spec.convex, None)


def test_the_rest_of_the_spec():
    predicts = [loss().spec.predicts for loss in (own.Laplace, own.Poisson, own.Logistic)]
    assert predicts == ["target", "log_mean", "score"]
    assert own.Laplace().spec.predictions == ("mean", "log_scale")
    assert own.Interval().spec.truths == ("low", "high")
    assert own.Huber().spec.of_residual
    assert not own.Poisson().spec.of_residual


@pytest.mark.parametrize("name", own.TWINS)
@pytest.mark.parametrize("n", [2, 10, 5001])
def test_best_constant_is_the_twins(name, n):
    ours, twin = own.TWINS[name]
    y = own.draw(ours, n)[0]
    for unit in [1] if name == "logistic" else [1e-9, 1, 1e9]:
        for weight in (None, np.arange(n) % 3 + (n == 2)):
            got, expected = (
                loss.best_constant(y * unit, sample_weight=weight) for loss in (ours, twin)
            )
            if name == "huber" and unit > 1:  # Flat between the middle two.
                assert ours(y * unit, got, sample_weight=weight) == pytest.approx(
                    ours(y * unit, expected, sample_weight=weight), rel=1e-14
                )
            else:
                assert got == pytest.approx(expected, rel=1e-13, abs=1e-15 * unit)


def test_best_constant_at_the_ends():
    assert own.Poisson().best_constant([0, 0]) == -np.inf
    assert own.Logistic().best_constant([1, 1]) == np.inf
    assert define(lambda y, z: np.logaddexp(0, z) - y * z)().best_constant([1, 1]) == np.inf
    assert define(lambda y, p: y - p)().best_constant([1.0]) == np.inf
    assert own.Gaussian().best_constant([3, 3]) == (3, -np.inf)
    assert own.NegativeBinomial().best_constant([2, 2, 3, 2, 3])[1] == np.inf
    for count in range(3, 30):  # Far out, this formula's slope is rounding of either sign.
        y = np.random.default_rng(count).integers(2, 5, count)
        assert own.NegativeBinomial().best_constant(y)[1] == np.inf
    far = own.Logistic().best_constant([0, 1], sample_weight=[1, 1e12])
    assert far == pytest.approx(np.log(1e12), rel=1e-4)
    assert own.Newsvendor().best_constant([7, 7, 7]) == 7
    assert own.Huber().best_constant([0, 0]) == 0
    for y in [0, 100], [-7, 0, 1, 101, 102, 500]:  # Flat between the two in the middle.
        assert own.Huber().best_constant(y) == pytest.approx(np.median(y), rel=1e-12)
    assert np.isnan(own.Huber().best_constant([1, np.nan]))
    assert own.Huber().best_constant([1, np.nan], sample_weight=[1, 0]) == 1
    hinge = define(lambda y, p: np.maximum(0, 1 - y * p) ** 2)()
    assert 1 <= hinge.best_constant([1, 1]) < np.inf
    with pytest.raises(ValueError, match="not skipped"):
        own.Huber().best_constant([1.0], sample_weight=[0])


def test_best_constant_of_harder_losses():
    rng = np.random.default_rng(0)
    two_modes = np.r_[rng.normal(0, 1, 200), rng.normal(500, 20, 300), rng.normal(1000, 1, 260)]
    for loss in (own.Cauchy(), define(tukey)()):
        best = loss.best_constant(two_modes)
        assert loss(two_modes, best) <= min(loss(two_modes, x) for x in two_modes)
        assert abs(loss.value_and_grad(two_modes, best)[1]) < 1e-12

    y = rng.gamma(2, 300, 501)
    assert define(lambda y, p: p - special.xlogy(y, p))().best_constant(y) == pytest.approx(
        y.mean(), 1e-14
    )
    centre = np.median(y)
    assert own.Laplace().best_constant(y) == pytest.approx(
        (centre, np.log(abs(y - centre).mean())), 1e-14
    )
    columns, over = y.reshape(-1, 3), np.array([1, 2, 9])
    best = own.Asymmetric(over=over).best_constant(columns)
    assert abs(own.Asymmetric(over=over).value_and_grad(columns, best)[1]) < 1e-11

    counts, loss = rng.negative_binomial(3, 0.1, 500), own.NegativeBinomial()
    best = loss.best_constant(counts)
    found = optimize.minimize(lambda x: loss(counts, np.tile(x, (500, 1))), [1, 1], tol=1e-7)
    assert_allclose(best, found.x, rtol=1e-5)
    assert best[0] == pytest.approx(np.log(counts.mean()), 1e-13)


def stand_in(loss, y, pred, **options):
    grad, hess = np.empty((2, *pred.shape), np.float32)
    protocol.fill_for_boosting(loss, y, pred, None, grad, hess, **options)
    return grad, hess


@pytest.mark.parametrize("name", ["huber", "pinball", "logistic"])
def test_the_stand_in_is_the_twins(name):
    y, pred = own.draw(own.TWINS[name][0], 100)
    ours, twin = (stand_in(loss, y, pred, scale=3, ceiling=8) for loss in own.TWINS[name])
    assert_allclose(ours, twin, rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        own.Cauchy(),
        own.Linex(),
        own.Poisson(),
        own.Gamma(),
        own.Laplace(),
        own.NegativeBinomial(),
        own.Newsvendor(),
        define(tukey)(),
        define(lambda y, p: np.maximum(abs(p - y) - 1, 0))(),
    ],
    ids=repr,
)
def test_the_stand_in_is_positive_and_bounds_the_step(loss):
    y, pred = own.draw(loss, 300)
    pred *= 4
    pred.reshape(300, -1)[:5, 0] = y[:5]
    grad, hess = stand_in(loss, y, pred, ceiling=1e15)
    assert np.all((hess > 0) & np.isfinite(hess))
    steps = abs(grad / hess).reshape(300, -1)
    for step, score, link in zip(steps.T, pred.reshape(300, -1).T, loss.spec.links, strict=True):
        assert np.all(step <= (1.001 if link == "log" else 2.001 * np.maximum(abs(score - y), 1)))


def test_a_linear_objective():
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(300, 3)), rng.random(300), rng.normal(size=4) / 3
    for name in ("huber", "poisson", "logistic"):
        ours, twin = (fastloss.LinearObjective(loss, X, y) for loss in own.TWINS[name])
        assert_allclose(np.hstack(ours(w)), np.hstack(twin(w)), rtol=1e-12)
        assert_allclose(ours.hessp(w, w), twin.hessp(w, w), rtol=1e-12)


def test_best_constant_sees_a_fixed_penalty():
    def late(y, pred):
        return np.where(pred - y > 0.5, 10.0, 0) + abs(pred - y)

    y = np.exp(0.6 * np.random.default_rng(0).normal(size=333))
    loss = define(late)()
    best, edges = loss.best_constant(y), y + 0.5 - 1e-12
    # Each edge is a local minimum. The median, to which the slope leads, costs over twice as much.
    assert abs(edges - best).min() < 1e-8
    assert loss(y, best) < 1.01 * min(late(y, edge).mean() for edge in edges)
