"""The multiclass hinge, the ensemble CRPS and the losses of embeddings."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastloss
from fastloss import cosine_distance, ensemble_crps, info_nce, multiclass_hinge, reference, triplet
from fastloss.streaming import LossMean

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
CASES = {
    "hinge": (fastloss.MulticlassHinge, "multiclass_hinge", {}),
    "crps": (fastloss.EnsembleCRPS, "ensemble_crps", {}),
    "fair": (fastloss.EnsembleCRPS, "ensemble_crps", {"fair": True}),
    "cosine": (fastloss.CosineDistance, "cosine_distance", {}),
    "triplet": (fastloss.Triplet, "triplet", {"margin": 0.5}),
    "nce": (fastloss.InfoNCE, "info_nce", {"temperature": 0.5}),
    "clip": (fastloss.InfoNCE, "info_nce", {"temperature": 0.5, "symmetric": True}),
}
every_case = pytest.mark.parametrize("case", CASES)
OF_A_TRUTH = ["hinge", "crps", "cosine"]


def draw(case, rows, width, dtype=np.float64):
    rng = np.random.default_rng(rows + width)
    a, b, c = rng.normal(size=(3, rows, width)).astype(dtype)
    if case == "hinge":
        return [rng.integers(width, size=rows), a]
    if case in ("crps", "fair"):
        return [b[:, 0].copy(), a]
    return [a, b, c] if case == "triplet" else [a, b]


def build(case):
    return CASES[case][0](**CASES[case][2])


def as_tuple(grads):
    return grads if isinstance(grads, tuple) else (grads,)


def predictions(case, arrays):
    return arrays[1:] if build(case).spec.truths else arrays


def assert_as_oracle(case, arrays, **options):
    """To 4 eps of a row's terms, or 20 after a matrix product."""
    _, name, parameters = CASES[case]
    options = parameters | {"reduction": "none"} | options
    value, grads = getattr(fastloss, name)(*arrays, return_grad=True, **options)
    expected, slopes = getattr(reference, name)(*arrays, return_grad=True, **options)
    dtype = arrays[-1].dtype
    eps = np.finfo(dtype).eps * (20 if name == "info_nce" else 4)
    terms = np.sqrt(2 * arrays[0].shape[-1]) if case == "triplet" else 1
    assert_allclose(value, expected, rtol=eps, atol=eps * terms)
    assert_array_equal(getattr(fastloss, name)(*arrays, **options), value)
    for grad, slope in zip(as_tuple(grads), as_tuple(slopes), strict=True):
        assert grad.dtype == dtype
        assert_allclose(grad, slope, rtol=eps, atol=eps * np.nanmax(np.abs(slope), initial=0))
    return value, grads


@every_case
@both_dtypes
def test_against_the_oracle(isa, case, dtype):
    for rows, width in [(1, 5), (3, 2), (70 if case not in ("nce", "clip") else 9, 7), (9, 53)]:
        arrays = draw(case, rows, width, dtype)
        assert_as_oracle(case, arrays)
        assert_as_oracle(case, [np.asfortranarray(x) for x in arrays], reduction="sum")
    arrays = draw(case, 19, 4 if case in ("nce", "clip") else 99, dtype)
    assert_as_oracle(case, arrays, sample_weight=np.arange(19) % 3 / 2, reduction="mean")


@every_case
def test_gradients_against_differences(case):
    arrays, loss = draw(case, 6, 5), build(case)
    grads = as_tuple(loss.value_and_grad(*arrays)[1])
    for array, grad in zip(predictions(case, arrays), grads, strict=True):
        step = 1e-6 * np.cos(np.arange(30)).reshape(6, 5)
        array += step
        above = loss(*arrays)
        array -= 2 * step
        assert above - loss(*arrays) == pytest.approx(2 * (grad * step).sum(), rel=1e-4)
        array += step


@every_case
@pytest.mark.parametrize("width", [3, 101])
def test_skipped_rows_upstream_and_out(case, width):
    arrays, loss = draw(case, 40, width, np.float32), build(case)
    weight, upstream = np.arange(40) % 4, np.arange(40) % 5 - 2.0
    kept = [array[weight > 0] for array in arrays]
    options = {"reduction": "none", "sample_weight": weight[weight > 0]}
    values = loss(*kept, **options)
    parts = [
        as_tuple(loss.value_and_grad(*kept, **options, upstream=part[weight > 0])[1])
        for part in (np.maximum(upstream, 0), np.maximum(-upstream, 0))
    ]
    outs = tuple(predictions(case, arrays))
    for array in outs:
        array[weight == 0] = np.nan
    options |= {"sample_weight": weight, "out": outs if len(outs) > 1 else outs[0]}
    got, grads = loss.value_and_grad(*arrays, **options, upstream=upstream)
    assert_allclose(got[weight > 0], values, rtol=1e-6, atol=1e-5)
    assert not got[weight == 0].any()
    for grad, out, up, down in zip(as_tuple(grads), outs, *parts, strict=True):
        assert grad is out
        assert_allclose(grad[weight > 0], up - down, rtol=1e-5, atol=1e-5)
        assert not grad[weight == 0].any()
    arrays = draw(case, 9, width)
    grads, scaled = (as_tuple(loss.value_and_grad(*arrays, upstream=u)[1]) for u in (None, -2.0))
    assert_allclose(scaled, np.multiply(grads, -2), atol=1e-15)


@every_case
@both_dtypes
@pytest.mark.parametrize("width", [4, 101])
def test_masks_and_nan(isa, case, dtype, width):
    arrays = draw(case, 9, width, dtype)
    arrays[-1][2, 1] = arrays[-1][5] = np.nan
    assert np.isnan(assert_as_oracle(case, arrays)[0][2])
    arrays[-1] = np.ma.masked_invalid(arrays[-1])
    assert np.isfinite(assert_as_oracle(case, arrays, reduction="mean")[0])


@pytest.mark.parametrize("case", OF_A_TRUTH)
def test_any_axis_and_every_consumer(case):
    y, pred = draw(case, 24, 5)
    loss, values = build(case), build(case)(y, pred, reduction="none")
    cube = np.moveaxis(pred.reshape(4, 6, 5), 2, 1)
    truth = np.moveaxis(y.reshape(4, 6, -1), 2, 1)
    by_axis = type(loss)(axis=1)
    assert_allclose(by_axis(truth, cube, reduction="none"), values.reshape(4, 6))
    assert by_axis.bind(truth, sample_weight=np.ones(4))(cube) == pytest.approx(values.mean())
    mean = LossMean(loss).update(y[:7], pred[:7]).update(y[7:], pred[7:]).mean()
    assert mean == pytest.approx(values.mean())
    array = pytest.importorskip("dask.array")
    from fastloss import dask

    lazy = dask.wrap(loss).value_and_grad(array.from_array(y, 7), array.from_array(pred, (9, 2)))
    assert lazy[0].compute(scheduler="sync") == pytest.approx(values.mean())
    assert_allclose(lazy[1].compute(scheduler="sync"), loss.value_and_grad(y, pred)[1])


@pytest.mark.parametrize("case", OF_A_TRUTH)
@pytest.mark.parametrize("width", [3, 60])
def test_second_derivatives(isa, case, width):
    (y, pred), loss = draw(case, 10, width), build(case)
    v = np.cos(pred * 7)
    above, below = (loss.value_and_grad(y, pred + step * v)[1] for step in (1e-7, -1e-7))
    assert_allclose(loss.hessp(y, pred, v), (above - below) / 2e-7, atol=1e-7)
    grad, diagonal = loss.grad_and_hess(y, pred)
    assert_array_equal(grad, loss.value_and_grad(y, pred)[1])
    assert_allclose(diagonal[:, 1], loss.hessp(y, pred, np.eye(width)[[1] * 10])[:, 1], atol=1e-15)


@both_dtypes
@pytest.mark.parametrize("width", [3, 101])
def test_hinge_ties_kinks_and_infinities(isa, dtype, width):
    rows = [*itertools.product([-np.inf, 0, 1, 1 - 2.0**-23, np.inf], repeat=3)]
    z = np.pad(np.array(rows, dtype), [(0, 0), (0, width - 3)], constant_values=-np.inf)
    assert_as_oracle("hinge", [np.arange(len(z)) % 2, z])
    assert multiclass_hinge([0], np.array([[1, 1e-20]], dtype)) == dtype(1e-20)
    assert multiclass_hinge([0], np.array([[-3e38, 3e38]], dtype)) == pytest.approx(6e38)
    assert multiclass_hinge([0, -1], np.zeros((2, 3), dtype), ignore_index=-1) == 1


def test_best_constants():
    hinge = fastloss.MulticlassHinge()
    assert_array_equal(hinge.best_constant([0, 1, 1, 1, 2]), [0, 1, 0])
    assert_array_equal(hinge.best_constant([0, 1, 1, 2, 2]), [0, 0, 0])
    y, weight = [[9, 0], [0, 1e-200], [np.nan, 1], [0, 0]], [3, 4, 0, 1]
    assert_allclose(fastloss.CosineDistance().best_constant(y, sample_weight=weight), [0.6, 0.8])


def test_known_ensembles():
    for members in ([0, 4], np.ma.array([0, 9, 4], mask=[0, 1, 0])):
        assert ensemble_crps(1, members) == 1
        assert ensemble_crps(1, members, fair=True) == 0
    assert ensemble_crps([1], [[4]]) == 3
    assert np.isnan(ensemble_crps([1], [[4]], fair=True))
    assert_array_equal(ensemble_crps(0, [[1, np.inf]] * 20, reduction="none"), np.inf)
    assert ensemble_crps(0, [[-1e308, 1e308, 1e308]] * 20) == pytest.approx(5 / 9 * 1e308)


@both_dtypes
def test_ensembles_of_every_size_with_ties_and_gaps(isa, dtype):
    rng = np.random.default_rng(0)
    for members, rows in [*((m, 17) for m in range(2, 70)), (1000, 17), (1025, 2)]:
        x = (1000 + rng.integers(0, members, (rows, members)) / 4).astype(dtype)
        x = np.ma.array(x, mask=rng.random(x.shape) < 0.2 * (members > 20 and members % 2))
        y = x.data[:, :1]
        values, grad = ensemble_crps(y, x, reduction="none", return_grad=True)
        assert_array_equal(ensemble_crps(y, x, reduction="none"), values)
        for i in (0, 1, rows - 1):
            own = x[i].compressed().astype(float)
            gaps, m = own[:, None] - own, len(own)
            expected = (2 * m * abs(own - y[i]).sum() - abs(gaps).sum()) / (2 * m * m)  # Exact.
            assert values[i] == pytest.approx(expected, rel=4 * float(np.finfo(dtype).eps))
            slopes = (m * np.sign(own - y[i]) - np.sign(gaps).sum(1)) / m**2
            assert_allclose(grad[i][~x.mask[i]], slopes, rtol=4 * np.finfo(dtype).eps)
        assert not grad[x.mask].any()


@both_dtypes
@pytest.mark.parametrize("fair", [False, True])
def test_ensembles_too_large_for_the_lanes(isa, dtype, fair):
    m = 20_000
    x = np.random.default_rng(0).permuted(np.tile(np.arange(m, dtype=dtype), (3, 1)), axis=1)
    x[2, 7] = np.nan
    expected = (m - 1) / 2 - (m * m - 1) / 6 / (m - fair) + np.array([0, 5, np.nan])
    options = {"fair": fair, "reduction": "none"}
    with_gradient = ensemble_crps([0, -5, 0], x, return_grad=True, **options)[0]
    for values in (ensemble_crps([0, -5, 0], x, **options), with_gradient):
        assert_allclose(values, expected, rtol=4 * np.finfo(dtype).eps)


@both_dtypes
@pytest.mark.parametrize("fair", [False, True])
def test_large_ensembles_however_they_are_spread(isa, dtype, fair):
    m, rng = 3001, np.random.default_rng(0)
    z = rng.normal(size=m)
    rain, crowds = np.maximum(z, 0) ** 4, z.round() + 1e-5 * rng.random(m)
    x = np.array([z, rain, np.exp(9 * z), crowds, 0 * z, z * 1e-30, z * 1e30], dtype)
    x = np.ma.array([x, x], mask=[np.zeros(x.shape), rng.random(x.shape) < 0.3]).reshape(-1, m)
    x.data[x.mask], y, weights = np.nan, np.zeros(len(x), dtype), np.arange(len(x)) + 1.0
    options = {"fair": fair, "reduction": "none", "sample_weight": weights}
    values, grad = ensemble_crps(y, x, return_grad=True, **options)
    assert_array_equal(ensemble_crps(y, x, **options), values)
    assert not grad[x.mask].any()
    eps = 4 * float(np.finfo(dtype).eps)
    for row, weight, value, slopes in zip(x, weights, values, grad, strict=True):
        own = row.compressed().astype(float)
        ordered, n = np.sort(own), len(own)
        lead = ordered.searchsorted(own) + ordered.searchsorted(own, "right") - n
        expected = ((n - fair) * np.sign(own) - lead) / (n * (n - fair)) * weight
        assert_allclose(slopes[~row.mask], expected, rtol=eps)
        assert value == pytest.approx(math.fsum(expected * own), rel=eps, abs=0)  # By homogeneity.


@both_dtypes
def test_vectors_of_any_length(isa, dtype):
    y = np.array([[3, 4]] * 40, dtype)
    for size in (1e-9, 1e-30, 1e30, *((1e-300, 1e300) if dtype is np.float64 else ())):
        values, grad = cosine_distance(y, y[:, ::-1] * size, reduction="none", return_grad=True)
        assert_allclose(values, 0.04, rtol=8 * np.finfo(dtype).eps)
        assert_allclose(grad[0] * size, [0.0336, -0.0448], rtol=2e-6)
        assert_allclose(triplet(0 * y, 2 * y * size, y * size, margin=0), 5 * size, rtol=1e-6)
        queries, keys = draw("nce", 5, 3, dtype)
        assert info_nce(queries * size, keys) == pytest.approx(info_nce(queries, keys), rel=1e-5)
    assert cosine_distance(y, y) == 0
    assert_allclose(cosine_distance([1, 0], np.array([1, 2.0**-30], dtype)), 2.0**-61)
    assert np.isnan(cosine_distance(y, y * [np.inf, 1]))


@pytest.mark.parametrize("case", ["cosine", "triplet", "nce", "clip"])
@both_dtypes
def test_zero_vectors_and_distances(isa, case, dtype):
    arrays = draw(case, 9, 5, dtype)
    arrays[0][1] = arrays[1][2] = 0
    arrays[1][3:6] = arrays[0][3:6]
    arrays[-1][4] = arrays[0][4]
    assert np.isfinite(assert_as_oracle(case, arrays)[1]).all()


@pytest.mark.parametrize("case", ["nce", "clip"])
def test_further_keys_and_several_blocks(case, monkeypatch):
    queries, keys = draw(case, 12, 4)
    keys = np.ma.array(keys)
    keys[10, 0] = np.ma.masked
    assert_as_oracle(case, [queries[:8], keys])
    assert_as_oracle(case, [queries[:1], keys])
    monkeypatch.setattr("fastloss._losses.blocks.block_rows", lambda *_: 3)
    assert_as_oracle(case, [queries[:8], keys], sample_weight=np.arange(8))


@both_dtypes
@pytest.mark.parametrize("temperature", [0.07, 0.01, 1e-3, 1e-5])
@pytest.mark.parametrize("features", [2, 37])
def test_both_ways_is_the_mean_of_each_way(isa, dtype, temperature, features, monkeypatch):
    """With two features, the blocks of logits are computed twice instead of kept."""
    monkeypatch.setattr("fastloss._losses.blocks.block_rows", lambda *_: 70)
    queries, keys = draw("clip", 150, features, dtype)
    loss = partial(info_nce, temperature=temperature, return_grad=True)
    value, grads = loss(queries, keys + queries, symmetric=True)
    precise = queries.astype(float), (keys + queries).astype(float)
    (one, forth), (other, back) = loss(*precise), loss(*precise[::-1])
    eps = 8 * float(np.finfo(dtype).eps) / temperature  # A logit's own rounding.
    assert value == pytest.approx((one + other) / 2, rel=eps)
    expected = np.add(forth, back[::-1]) / 2
    assert_allclose(grads, expected, atol=eps * abs(expected).max())


@both_dtypes
@pytest.mark.parametrize("temperature", [1 / 32, 1 / 64])
@pytest.mark.parametrize("weight", [1, 2.0**-40, 2.0**90])
def test_confident_pairs_keep_their_digits(dtype, temperature, weight):
    vectors, rest = np.eye(3, dtype=dtype), math.exp(-1 / temperature)
    options = {"temperature": temperature, "symmetric": True, "reduction": "sum"}
    value, grads = info_nce(vectors, vectors, sample_weight=weight, return_grad=True, **options)
    assert value == pytest.approx(6 * rest * weight, rel=1e-5, abs=1e-44)
    assert grads[0][0, 1] == pytest.approx(rest / temperature * weight, rel=1e-5, abs=1e-37)


def test_info_nce_keeps_no_table_of_logits():
    import tracemalloc

    queries, keys = draw("nce", 3000, 4, np.float32)
    tracemalloc.start()
    info_nce(queries, keys, symmetric=True, return_grad=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 * 4 / 8


TABLE = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: multiclass_hinge([0, 3], TABLE), r"from 0 to 2, but y_true\[1\] is 3"),
        (lambda: multiclass_hinge(TABLE, TABLE), r"one class index for each row .* \(2,\)"),
        (lambda: multiclass_hinge([0, 0], TABLE[:, :1]), "use hinge"),
        (lambda: ensemble_crps([1, 2, 3], TABLE), r"one number for each row along axis=-1"),
        (lambda: ensemble_crps([1, 2], TABLE, sample_weight=[1, -1]), r"sample_weight\[1\] is -1"),
        (lambda: cosine_distance([1, 2], TABLE), r"must have the shape of y_pred, \(2, 3\)"),
        (lambda: triplet(TABLE, TABLE, TABLE.T), r"negative has shape \(3, 2\), but anchor"),
        (lambda: triplet(TABLE, TABLE, TABLE, margin=-1), "margin must be"),
        (lambda: triplet(TABLE, TABLE, TABLE, sample_weight=[1] * 3), r"samples have shape \(2,\)"),
        (lambda: info_nce(TABLE, TABLE[:1]), r"at least 2 rows, but it has shape \(1, 3\)"),
        (lambda: info_nce(TABLE[0], TABLE), r"\(samples, features\), got \(3,\)"),
        (lambda: info_nce(TABLE, TABLE, temperature=0), "temperature must be"),
        (lambda: info_nce(TABLE, TABLE, return_grad=True, out=(TABLE, TABLE)), "overlaps keys"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("case", ["crps", "cosine", "triplet", "nce"])
def test_fits_refuse_what_is_no_score_for_a_class(case):
    from fastloss._boosting.losses import trainable

    y, name = draw(case, 4, 3)[0], CASES[case][0].__name__
    with pytest.raises(TypeError, match=name):
        fastloss.LinearObjective(build(case), np.eye(4), y)
    with pytest.raises(TypeError, match=name):
        trainable(build(case))


def test_the_hinge_fits_wine():
    datasets, svm = (pytest.importorskip(f"sklearn.{name}") for name in ("datasets", "svm"))
    from fastloss.linear_model import LinearClassifier

    X, y = datasets.load_wine(return_X_y=True)
    X = (X - X.mean(0)) / X.std(0)
    loss, l2 = fastloss.MulticlassHinge(), 0.1
    ours = LinearClassifier(loss, l2=l2, fit_intercept=False).fit(X, y)
    theirs = svm.LinearSVC(
        C=1 / (l2 * len(y)), multi_class="crammer_singer", fit_intercept=False, tol=1e-6
    ).fit(X, y)
    objectives = [loss(y, X @ m.coef_.T) + l2 / 2 * (m.coef_**2).sum() for m in (ours, theirs)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-5)
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_the_hinge_boosts_wine(library):
    pytest.importorskip(library)
    X, y = pytest.importorskip("sklearn.datasets").load_wine(return_X_y=True)
    module = pytest.importorskip(f"fastloss.{library}")
    options = {"verbose": -1, "min_child_samples": 5} if library == "lightgbm" else {}
    model = module.Classifier(fastloss.MulticlassHinge(), n_estimators=30, n_jobs=1, **options)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.88
    assert not hasattr(model, "predict_proba")


def test_batches_of_triplets_add_up():
    arrays, loss, weights = draw("triplet", 20, 5), build("triplet"), np.arange(20.0)
    mean = LossMean(loss)
    for rows in slice(7), slice(7, 7), slice(7, None):
        mean.update(*(array[rows] for array in arrays), sample_weight=weights[rows])
    assert mean.mean() == pytest.approx(loss(*arrays, sample_weight=weights), rel=1e-14)
    with pytest.raises(TypeError, match="anchor, positive, negative"):
        mean.update(*arrays[:2])
    with pytest.raises(TypeError, match="InfoNCE"):
        LossMean(build("nce"))
