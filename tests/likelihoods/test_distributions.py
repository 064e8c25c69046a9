"""The losses of a predicted distribution: their values, derivatives, limits and errors."""

import re

import numpy as np
import pytest
from forecasts import FORECASTS, REACHES, errors, exact, over_forecasts
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_near, both_dtypes, each_isa
from scipy import integrate, stats

import fastloss
from fastloss import reference
from fastloss._define import library
from fastloss._losses import protocol

INF = np.inf
NOISES = ("normal", "logistic", "extreme")
every_row = over_forecasts(FORECASTS)


@every_row
@both_dtypes
def test_within_the_bound_over_the_whole_range(row, dtype):
    for reach in REACHES[dtype]:
        y, pred = row.draw(10, dtype, reach)
        results, sizes, _ = exact(row, y, pred)
        for _ in each_isa():
            got = row.call(y, pred, reduction="none", return_grad=True)
            assert got[0].dtype == got[1].dtype == dtype
            assert errors(got, results, sizes, dtype).max() <= row.bound
            alone = [row.call(y, pred, reduction="none")]
            assert errors(alone, results[:, :1], sizes[:, :1], dtype).max() <= row.bound


@every_row
def test_the_hessian_is_exact(row, isa):
    (y, pred), loss = row.draw(16), row.build()
    hessians, v = exact(row, y, pred)[2], np.cos(pred)
    diagonal = loss.grad_and_hess(y, pred, reduction="sum")[1].reshape(16, -1)
    assert_allclose(diagonal, np.einsum("nkk->nk", hessians), rtol=1e-11, atol=1e-13)
    product = loss.hessp(y, pred, v, reduction="sum").reshape(16, -1)
    expected = np.einsum("njk,nk->nj", hessians, v.reshape(16, -1))
    assert_allclose(product, expected, rtol=1e-11, atol=1e-13)


@every_row
def test_the_oracle_is_exact(row):
    for reach in REACHES["float64"]:
        y, pred = row.draw(4, reach=reach)
        results = exact(row, y, pred)[0]
        got = row.call(y, pred, module=reference, reduction="none", return_grad=True)
        assert errors(got, results, abs(results), float, floor=1e-9).max() <= 1


@every_row
def test_weights_masks_and_a_constant_prediction_follow_the_oracle(row):
    y, pred = row.draw(4)
    y = np.ma.masked_array(y, np.zeros(y.shape, bool))
    y[1] = np.ma.masked
    for prediction, reduction in (pred, "mean"), (pred[0], "sum"):
        options = {"sample_weight": [2, 1, 0, 0.5], "reduction": reduction, "return_grad": True}
        expected = row.call(y, prediction, module=reference, **options)
        for got, right in zip(row.call(y, prediction, **options), expected, strict=True):
            assert_allclose(got, right, rtol=1e-12)


@every_row
@both_dtypes
def test_a_sample_does_not_depend_on_its_place_or_the_memory_order(row, dtype):
    y, pred = row.draw(29, dtype)
    order = np.random.default_rng(0).integers(0, 29, 20_001)
    fastloss.set_num_threads(3)
    expected = row.call(y, pred, reduction="none", return_grad=True)
    for arrange in np.ascontiguousarray, np.asfortranarray:
        got = row.call(arrange(y[order]), arrange(pred[order]), reduction="none", return_grad=True)
        assert_near(got, tuple(part[order] for part in expected), dtype)


@every_row
@both_dtypes
def test_nan_spoils_its_own_sample_alone(row, dtype):
    arrays = row.draw(40, dtype)
    clean = row.call(*arrays, reduction="none")
    for which, array in enumerate(arrays):
        for column in range(array.size // 40):
            spoilt = [each.copy() for each in arrays]
            spoilt[which].reshape(40, -1)[::2, column] = np.nan
            values, grad = row.call(*spoilt, reduction="none", return_grad=True)
            assert np.isnan(values[::2]).all() and np.isnan(grad[::2]).all()
            assert np.isnan(row.build().grad_and_hess(*spoilt)[1][::2]).all()
            assert_near(values[1::2], clean[1::2], dtype)


@every_row
def test_the_best_constant_has_no_slope(row):
    y, loss = row.draw(200)[0], row.build()
    weight = np.arange(200) % 3
    best = loss.best_constant(y, sample_weight=weight)
    value, grad = loss.value_and_grad(y, best, sample_weight=weight)
    assert np.isfinite(value) and abs(grad).max() < 1e-9


@every_row
def test_boosters_get_a_positive_stand_in(row):
    y, pred = row.draw(200, "float32")
    grad, hess = np.empty((2, *pred.shape), np.float32)
    protocol.fill_for_boosting(row.build(), y, pred, None, grad, hess)
    assert_near(grad, row.call(y, pred, reduction="sum", return_grad=True)[1], "float32")
    assert np.all((hess > 0) & (hess < INF))


def observed(time):
    return np.column_stack([time, time])


@pytest.mark.parametrize(
    ("loss", "raw", "distribution", "truth"),
    [
        (fastloss.StudentTNLL(df=None), [0, 0, np.log(4)], stats.t(4), np.array),
        (fastloss.NegativeBinomialNLL(), np.log([30, 2]), stats.nbinom(2, 2 / 32), np.array),
        (fastloss.BetaNLL(), np.log([2 / 3, 5]), stats.beta(2, 3), np.array),
        (fastloss.AFTNLL(), [0, -1], stats.lognorm(np.exp(-1)), observed),
        (fastloss.AFTNLL(distribution="logistic"), [0, -1], stats.fisk(np.e), observed),
        (fastloss.AFTNLL(distribution="extreme"), [0, -1], stats.weibull_min(np.e), observed),
    ],
    ids=lambda x: repr(x) if isinstance(x, fastloss.Loss) else "",
)
def test_scipy_s_density_and_a_stand_in_a_little_above_the_information(
    loss, raw, distribution, truth
):
    y = distribution.ppf((np.arange(4000) + 0.5) / 4000)
    log_density = getattr(distribution, "logpdf" if hasattr(distribution, "pdf") else "logpmf")
    pred, (grad, hess) = np.tile(raw, (len(y), 1)), np.empty((2, len(y), len(raw)))
    assert_allclose(loss(truth(y), pred, reduction="none"), -log_density(y), rtol=1e-10, atol=1e-13)
    protocol.fill_for_boosting(loss, truth(y), pred, None, grad, hess)
    ratio = hess.mean(0) / np.mean(grad**2, 0)
    assert np.all((ratio > 0.98) & (ratio < 2.2))


def test_crps_is_its_integral():
    cdf = stats.norm(1, 2).cdf
    below, above = (lambda x: cdf(x) ** 2), (lambda x: (1 - cdf(x)) ** 2)
    area = integrate.quad(below, -INF, 2.5)[0] + integrate.quad(above, 2.5, INF)[0]
    assert fastloss.gaussian_crps(2.5, [1, np.log(2)]) == pytest.approx(area)


@both_dtypes
def test_limits_that_the_textbook_formulas_lose(dtype, isa):
    def value(function, y, pred, **options):
        return pytest.approx(function([y], np.array([pred], dtype), **options), abs=6e-6)

    two = np.log(2)
    assert value(fastloss.negative_binomial_nll, 3, two, size=1e16) == 1.71232
    assert value(fastloss.student_t_nll, 2, [0, 0], df=1e20) == 2.91894
    for far in np.log(1e20), 200, 1e5, 1e30, INF:
        assert value(fastloss.negative_binomial_nll, 3, [two, far]) == 1.71232
        assert value(fastloss.student_t_nll, 2, [0, 0, far], df=None) == 2.91894
        assert value(fastloss.zero_inflated_poisson_nll, 3, [two, -far]) == 1.71232
        assert value(fastloss.zero_inflated_poisson_nll, 0, [two, -far]) == 2
        assert value(fastloss.zero_inflated_poisson_nll, 0, [far, 0]) == two
        assert value(fastloss.zero_inflated_poisson_nll, 0, [-far, far]) == 0
        assert value(fastloss.negative_binomial_nll, 0, [-far, 0]) == 0
        assert value(fastloss.gaussian_crps, 3, [1, -far]) == 2
        assert value(fastloss.gaussian_crps, 1, [1, -far]) == 0
    loss, slope = fastloss.aft_nll([[1, INF]], np.array([-40], dtype), scale=1, return_grad=True)
    assert (loss, slope[0]) == pytest.approx((804.608, -40.025), abs=6e-4)


@pytest.mark.parametrize("far", [200, 1e30, INF])
def test_the_oracle_reaches_those_limits(far):
    poisson = reference.negative_binomial_nll([3], [[np.log(2), far]])
    normal = reference.student_t_nll([2], [[0, 0, far]], df=None)
    assert (poisson, normal) == pytest.approx((1.71232, 2.91894), abs=6e-6)


@both_dtypes
@pytest.mark.parametrize(
    ("name", "y", "scores", "options"),
    [
        ("student_t_nll", 0.5, lambda far: [0, 20, -far], {"df": None}),
        ("negative_binomial_nll", 7, lambda far: [1 - far, -far], {}),
        ("beta_nll", 0.25, lambda far: [-far, 0], {}),
        ("beta_nll", 0.25, lambda far: [far, 20], {}),
        ("beta_nll", 0.25, lambda far: [2, -far], {}),
        ("beta_nll", 0.25, lambda far: [far / 2, -far / 2], {}),
        *(("aft_nll", [1, 2], lambda far: [0, far], {"distribution": name}) for name in NOISES),
    ],
)
def test_a_subnormal_parameter_costs_no_digits(name, y, scores, options, dtype, isa):
    """So far out, each loss is a straight line."""
    function = getattr(fastloss, name)
    line = function([y], [scores(80.0)], **options) - 80
    tiny = -np.log(np.finfo(dtype).smallest_normal)
    for far in np.arange(round(tiny) - 2, tiny + 40, 1.5):
        value = function(np.array([y], dtype), np.array([scores(far)], dtype), **options)
        assert value == pytest.approx(line + far, rel=4 * float(np.finfo(dtype).eps), abs=0)


@pytest.mark.parametrize("distribution", NOISES)
def test_the_narrowest_interval_is_its_width_times_the_density(distribution):
    loss, pred = fastloss.AFTNLL(distribution=distribution), [0.3, -0.5]
    for time in 1e-3, 1.0, 7.0:
        width = np.spacing(time)
        value, grad = loss.value_and_grad([time, time + width], pred)
        assert_near((value + np.log(width), grad), loss.value_and_grad([time, time], pred), "f4")


@pytest.mark.parametrize("distribution", NOISES)
def test_adjoining_intervals_add_up_to_one(distribution):
    edges = np.r_[0, np.geomspace(0.01, 5, 9), np.geomspace(5.1, 9, 30), INF]
    y, loss = np.column_stack([edges[:-1], edges[1:]]), fastloss.AFTNLL(distribution=distribution)
    assert np.exp(-loss(y, [1, 0.2], reduction="none")).sum() == pytest.approx(1, abs=1e-15)
    value, grad = loss.value_and_grad([0, INF], [1, 0.2])
    assert value == 0 and not grad.any()


@both_dtypes
def test_an_interval_that_is_nearly_certain_keeps_its_digits(dtype):
    y, location = np.array([[1 / 256, 256]], dtype), np.zeros(1, dtype)
    expected = -np.log1p(-2 * stats.norm.sf(np.log(256)))
    value = fastloss.aft_nll(y, location, scale=1)
    assert value == pytest.approx(expected, rel=64 * float(np.finfo(dtype).eps), abs=0)


def test_a_count_beyond_a_huge_fixed_size_keeps_its_digits():
    (row,) = (row for row in FORECASTS if row.options.get("size") == 1e16)
    y, pred = np.array([4.2e19]), np.array([35.1])
    got = row.call(y, pred, reduction="none", return_grad=True)
    assert errors(got, *exact(row, y, pred)[:2], "float64").max() <= row.bound


def test_a_best_constant_may_be_infinite():
    steady = np.tile([3, 4, 5], 10)
    assert fastloss.NegativeBinomialNLL().best_constant(steady) == pytest.approx((np.log(4), INF))
    best = fastloss.ZeroInflatedPoissonNLL().best_constant(steady)
    assert best == pytest.approx((np.log(4), -INF))
    assert fastloss.StudentTNLL(df=None).best_constant(steady)[2] == INF
    assert fastloss.NegativeBinomialNLL(size=2).best_constant([0, 0]) == -INF
    assert fastloss.AFTNLL(scale=1).best_constant([[1, INF], [2, INF]]) == INF


@over_forecasts([row for row in FORECASTS if row.bad_truth])
@both_dtypes
def test_a_bad_truth_is_named(row, dtype):
    y, pred = row.draw(300, dtype)
    for bad in row.bad_truth:
        y[257] = bad
        column = "" if y.ndim == 1 else f", {int(0 <= bad[0] < INF)}"
        for call in lambda: row.call(y, pred), lambda: row.build().bind(y):
            with pytest.raises(ValueError, match=re.escape(f"y_true[257{column}] is")):
                call()
        with pytest.raises(ValueError, match="y_true holds"):
            row.call(y[257:258], pred[:1], module=reference)
        assert np.isfinite(row.call(y, pred, sample_weight=np.arange(300) != 257))


@pytest.mark.parametrize("bad", [0, -1.0, INF, np.nan])
def test_bad_options(bad):
    classes = {"df": "StudentTNLL", "size": "NegativeBinomialNLL", "scale": "AFTNLL"}
    for option, name in [*classes.items(), ("distribution", "AFTNLL")]:
        with pytest.raises(ValueError, match=f"{option} must be"):
            getattr(fastloss, name)(**{option: bad})


def test_missing_columns_are_named():
    with pytest.raises(ValueError, match=r"2 columns .*\(log_mean, log_size\)"):
        fastloss.negative_binomial_nll(np.ones(5), np.ones(5))
    with pytest.raises(ValueError, match=r"2 columns .*\(lower, upper\)"):
        fastloss.aft_nll(np.ones(5), np.ones(5), scale=1)


def test_each_column_has_its_own_link():
    assert_array_equal(fastloss.BetaNLL().inverse_link([[0, 0]]), [[0.5, 1]])
    assert_array_equal(fastloss.AFTNLL().inverse_link([[0, 0]]), [[1, 1]])
    assert_array_equal(fastloss.StudentTNLL(df=None).inverse_link([[0, 0, 0]]), [[0, 1, 1]])


@every_row
def test_a_formula_is_traced_once(row, monkeypatch):
    arrays = row.draw()
    first = row.build()(*arrays)
    monkeypatch.setattr(library, "trace", None)
    assert row.call(*arrays) == row.build()(*arrays) == first
