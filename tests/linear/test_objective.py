"""LinearObjective against the unfused computation."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import VARIANTS
from scipy import sparse
from threadpoolctl import threadpool_limits
from unfused import assert_close, check, draw, points

import fastloss
from fastloss import LinearObjective


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, BLAS's threads wait a time slice for each small product."""
    with threadpool_limits(1, "blas"):
        yield


def csr(X, index_type=np.int32):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (a.astype(index_type) for a in (matrix.indices, matrix.indptr))
    return matrix


def thinned(X):
    """Mostly zeros, with some empty rows."""
    keep = np.random.default_rng(0).random(X.shape) < np.linspace(-0.1, 0.7, len(X))[:, None]
    return X * keep


def unaligned(X):
    moved = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    return moved


def among_nan(X):
    wider = np.full((len(X) + 2, X.shape[1] + 3), np.nan, X.dtype)
    wider[1:-1, 1:-2] = X
    return wider[1:-1, 1:-2]


LAYOUTS = {"C": np.ascontiguousarray, "Fortran": np.asfortranarray, "CSR": csr}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
each_path = pytest.mark.parametrize("outputs", [1, 3, 70])
PRECISIONS = [("float64", "float64"), ("float32", "float64"), ("float32", "float32")]
MEANS = [v for v in VARIANTS if issubclass(getattr(fastloss, v.loss.class_name), fastloss.Loss)]
ONE_COLUMN = [v for v in MEANS if len(v.draw(2).build().spec.predictions) == 1]


@each_layout
@pytest.mark.parametrize(("stored", "dtype"), PRECISIONS)
def test_every_tail_of_rows_features_and_outputs(isa, layout, stored, dtype):
    shapes = [(37, features, outputs) for features in range(1, 70) for outputs in (1, 2)]
    shapes += [(rows, 5, 1 + rows % 3) for rows in (*range(2, 36), 63, 64, 65, 513, 1100)]
    shapes += [(150, 67, outputs) for outputs in (*range(3, 19), 32, 33, 65)]
    for shape in [*shapes, (1, 9, 1), (1, 9, 4), (70, 3001, 1), (40_000, 9, 1), (9000, 33, 7)]:
        loss, X, y = draw(*shape, stored)
        check(LinearObjective(loss, layout(X), y, l2=0.3), X, y, dtype=dtype)


@each_layout
@pytest.mark.parametrize("variant", ONE_COLUMN, ids=str)
def test_every_loss(variant, layout):
    rng = np.random.default_rng(0)
    for outputs in (5, 70):
        problem = variant.draw(90, classes=outputs)
        loss, y, options = problem.build(), problem.args[0], {"n_classes": outputs}
        if not variant.loss.rows:
            y, options = np.stack([rng.permutation(y) for _ in range(outputs)], axis=1), {}
        X, weight = rng.uniform(-0.1, 0.1, (90, 6)), rng.random(90).round(1)
        objective = LinearObjective(loss, layout(X), y, sample_weight=weight, **options)
        # Scores near a half, which the losses of probabilities accept too.
        w = objective.pack(rng.uniform(-0.5, 0.5, (outputs, 6)), 0.5)
        check(objective, X, y, weight, at=w)
    if not variant.loss.rows:
        objective = LinearObjective(loss, layout(X), y[:, 0])
        check(objective, X, y[:, 0], at=objective.pack(rng.uniform(-0.5, 0.5, 6), 0.5))


@each_layout
@pytest.mark.parametrize("outputs", [3, 70])
@pytest.mark.parametrize("weight_shape", [(), (-1,), (-1, 1), (1, -2), (-1, -2)])
def test_several_outputs_with_weights_of_each_shape(layout, outputs, weight_shape):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((700, 4)), rng.random((outputs, 700)).T < 0.3
    weight = rng.random([{-1: 700, -2: outputs}.get(n, n) for n in weight_shape])
    loss = fastloss.SigmoidCrossEntropy(pos_weight=rng.uniform(1, 4, outputs))
    objective = LinearObjective(loss, layout(X), y, sample_weight=weight, fit_intercept=False)
    check(objective, X, y, weight)
    rows = rng.permutation(700)[:90]
    chosen = np.broadcast_to(weight[:, None] if weight.ndim == 1 else weight, y.shape)[rows]
    check(objective, X[rows], y[rows], chosen, rows=rows)


FORMS = {
    "list": lambda X: X.tolist(),
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "part of C": among_nan,
    "part of Fortran": lambda X: among_nan(X.T.astype(np.float32)).T,
    "unaligned": unaligned,
    "byte-swapped": lambda X: X.astype(">f8"),
    "byte-swapped float32": lambda X: X.astype(">f4", order="F"),
    "uint8": lambda X: X.astype(np.uint8),
    "int64 Fortran": lambda X: X.astype(np.int64, order="F"),
    "float16": lambda X: X.astype(np.float16),
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
    "long double": lambda X: X.astype(np.longdouble),
    "pandas": pd.DataFrame,
    "pandas, mixed": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "csr_matrix": sparse.csr_matrix,
    "CSR int64 indices": lambda X: csr(X, np.int64),
    "CSR float32, int64 indices": lambda X: csr(X.astype(np.float32), np.int64),
    "CSR of integers": lambda X: csr(X.astype(int)),
    **{name: getattr(sparse, f"{name}_array") for name in ("csc", "coo", "bsr", "lil", "dok")},
}


@each_path
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_of_the_matrix(form, outputs):
    loss, X, y = draw(210, 19, outputs)
    X = thinned(np.abs(X * 2).round())
    objective = LinearObjective(loss, form(X), pd.Series(y))
    rows = np.arange(200, 0, -3)
    for dtype in ("float64", "float32"):
        check(objective, X, y, dtype=dtype)
        check(objective, X[rows], y[rows], rows=rows, dtype=dtype)
    w = points(objective)[0]
    coef, intercept = objective.unpack(w)
    assert_close(objective.predict(w, form(X)), X @ coef.T + intercept)


@each_path
def test_unsorted_and_repeated_sparse_entries_add_up(outputs):
    loss, _, y = draw(3, 4, outputs)
    X = sparse.csr_array(([1.0, 2, 3, 4, 5], [3, 0, 3, 1, 1], [0, 3, 3, 5]), shape=(3, 4))
    check(LinearObjective(loss, X, y), [[2, 0, 0, 4], [0, 0, 0, 0], [0, 9, 0, 0]], y)
    assert X.indices.tolist() == [3, 0, 3, 1, 1]
    w, v = points(objective := LinearObjective(loss, X, y))
    assert_close(objective.hessian(w) @ v, objective.hessp(w, v))
    check(LinearObjective(loss, sparse.csr_array((3, 4)), y), np.zeros((3, 4)), y)


@each_path
def test_read_only_memmap(tmp_path, outputs):
    loss, X, y = draw(300, 7, outputs)
    np.save(tmp_path / "X.npy", X)
    check(LinearObjective(loss, np.load(tmp_path / "X.npy", mmap_mode="r"), y), X, y)


@each_layout
@each_path
def test_rows(layout, outputs):
    loss, X, y = draw(900, 21, outputs)
    rng = np.random.default_rng(0)
    weight = rng.random(900)
    objective = LinearObjective(loss, layout(X), y, sample_weight=weight, l2=0.1)
    choices = [[5], [-1, 3, 3], rng.integers(0, 900, 2000), np.arange(99, dtype=np.uint8)[::2]]
    for rows in [*choices, np.int8([-128, 127]), slice(800, 10, -7), range(4), weight > 0.5]:
        check(objective, X[rows], y[rows], weight[rows], rows=rows)


@each_layout
@each_path
def test_skipped_rows_may_hold_anything(layout, outputs):
    loss, X, y = draw(200, 6, outputs)
    kept = np.arange(200) % 7 != 3
    X[~kept, 2], y[~kept] = np.nan, 1000
    objective = LinearObjective(loss, layout(X), y, sample_weight=kept)
    check(objective, X[kept], y[kept])
    check(objective, X[[2, 4]], y[[2, 4]], rows=[2, 3, 4])
    value, grad = objective(points(objective)[0], rows=[3, 10])
    assert value == 0 and not grad.any()
    check(LinearObjective(loss, layout(X), np.ma.masked_equal(y, 1000)), X[kept], y[kept])
    masked = LinearObjective(loss, np.ma.masked_invalid(X), y)
    check(masked, X[kept], y[kept])
    assert np.isnan(masked.predict(masked.x0, np.ma.masked_invalid(X))[~kept]).all()


def test_the_label_of_a_masked_row_adds_no_classes():
    X = np.ma.masked_invalid([[1.0], [np.nan], [2.0]])
    assert LinearObjective(fastloss.SoftmaxCrossEntropy(), X, [0, 99, 1]).x0.shape == (4,)


def test_the_loss_cannot_be_replaced():
    objective = LinearObjective(fastloss.MSE(), [[1.0]], [1.0])
    with pytest.raises(AttributeError, match="loss"):
        objective.loss = fastloss.MAE()


@pytest.mark.parametrize("outputs", [3, 70])
def test_ignored_rows_and_class_weights_in_a_minibatch(outputs):
    _, X, y = draw(200, 6, outputs)
    y[1::3] = 255
    loss = fastloss.SoftmaxCrossEntropy(ignore_index=255, class_weight=np.arange(outputs) + 1)
    check(LinearObjective(loss, X, y), X[:50], y[:50], rows=slice(50))
    check(LinearObjective(fastloss.SoftmaxFocal(ignore_index=255), X, y), X, y)


@each_layout
@each_path
@pytest.mark.parametrize("size", [1e-300, 1e-50, 1e50, 1e305])
def test_the_size_of_the_weights_does_not_matter(layout, outputs, size):
    loss, X, y = draw(3000, 4, outputs, "float32")
    objective = LinearObjective(loss, layout(X), y, sample_weight=np.full(3000, size))
    check(objective, X, y, dtype="float32")


@each_layout
@each_path
def test_extreme_scores(isa, layout, outputs):
    loss, X, y = draw(300, 4, outputs)
    X[::50] *= 1e5
    objective = LinearObjective(loss, layout(X), y)
    w = points(objective)[0]
    assert_close(objective(w)[0], loss(y, objective.predict(w, X)))
    assert np.isfinite(objective(w)[1]).all()


def test_overflow_in_a_line_search_is_infinite_not_an_error():
    objective = LinearObjective(fastloss.PoissonNLL(), [[1.0], [2.0]], [1, 2])
    assert objective([1000.0, 0.0])[0] == np.inf
    assert np.isnan(objective([np.nan, 0.0])[0])


@each_layout
def test_float32_sums_do_not_drift(layout, isa):
    X = np.full((3_000_000, 2), 0.1, np.float32)
    objective = LinearObjective(fastloss.MSE(), layout(X), np.full(len(X), 0.7, np.float32))
    value, grad = objective(np.zeros(3, np.float32))
    np.testing.assert_allclose([value, *grad], [0.49, -0.14, -0.14, -1.4], rtol=2e-6)


@each_layout
@each_path
def test_any_thread_count_gives_the_same_bits(layout, outputs):
    loss, X, y = draw(30_011 // outputs, 23, outputs)
    objective = LinearObjective(loss, layout(X), y, l2=0.1)
    w, v = points(objective)

    def results(_=None):
        return np.hstack([*objective(w), objective.hessp(w, v)]).tobytes()

    fastloss.set_num_threads(1)
    expected = results()
    for threads in (2, 3, 16):
        fastloss.set_num_threads(threads)
        assert results() == expected
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(results, range(8))) == {expected}


@each_layout
@pytest.mark.parametrize("outputs", [1, 3, 40])
def test_float32_data_is_not_copied_and_scratch_does_not_grow(layout, outputs):
    def peak(rows):
        loss, X, y = draw(rows, 40, outputs, "float32")
        X = layout(X)
        tracemalloc.start()
        objective = LinearObjective(loss, X, y, n_classes=outputs if outputs > 1 else None)
        objective(objective.x0)
        objective.hessp(objective.x0, objective.x0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    fastloss.set_num_threads(2)
    small, large = peak(50_000), peak(150_000)
    assert large < 7e6  # X has 24 MB.
    assert large - small < 900_000  # The copy of y, and less than a byte more for each added row.


def test_hessp_remembers_no_point():
    loss, X, y = draw(100, 5, 3)
    objective = LinearObjective(loss, X, y, l2=0.2)
    w, v = points(objective)
    difference = (objective(w + 1e-5 * v)[1] - objective(w - 1e-5 * v)[1]) / 2e-5
    objective(-w)
    assert_close(objective.hessp(w, v), difference, 1e-8)


def test_shapes_of_the_parameters():
    X = np.ones((4, 3))
    for loss, y, options, shape in [
        (fastloss.MSE(), np.ones(4), {}, ()),
        (fastloss.MSE(), np.ones((4, 1)), {}, (1,)),
        (fastloss.MSE(), np.ones((4, 2)), {}, (2,)),
        (fastloss.SoftmaxCrossEntropy(), [0, 1, 1, 0], {}, (2,)),
        (fastloss.SoftmaxCrossEntropy(axis=1), [[0.0], [1], [4], [0]], {}, (5,)),
        (fastloss.SoftmaxCrossEntropy(), [0, 1, 1, 0], {"n_classes": 6}, (6,)),
        (fastloss.SoftmaxCrossEntropy(class_weight=[1, 2, 3]), [0, 1, 1, 0], {}, (3,)),
        (fastloss.SoftmaxCrossEntropy(), np.eye(4), {}, (4,)),
    ]:
        objective = LinearObjective(loss, X, y, **options)
        w = points(objective)[0]
        coef, intercept = objective.unpack(w)
        assert (coef.shape, intercept.shape) == ((*shape, 3), shape)
        assert not np.shares_memory(coef, w) and not np.shares_memory(intercept, w)
        assert objective.predict(w, X[:2]).shape == (2, *shape)
        assert objective.predict(w, X[:0]).shape == (0, *shape)
        assert objective.pack(coef, intercept).tolist() == w.tolist()
        plain = LinearObjective(loss, X, y, fit_intercept=False, **options)
        assert plain.x0.size == coef.size
        assert not plain.unpack(plain.x0 + 1)[1].any()


def test_the_intercept_is_not_penalised():
    objective = LinearObjective(fastloss.MSE(), [[0.0]], [5.0], l2=2.0)
    value, grad = objective([3, 5])
    assert (value, grad.tolist()) == (9, [6, 0])
    objective.l2 = 4
    assert objective.value([3, 5]) == 18


@each_layout
def test_pickle(layout):
    loss, X, y = draw(50, 4, 3)
    check(pickle.loads(pickle.dumps(LinearObjective(loss, layout(X), y, l2=1.0))), X, y)


@pytest.mark.parametrize("rows", [[0, 1, 2], [True, True, True]])
def test_a_masked_entry_of_rows_selects_nothing(rows):
    objective = LinearObjective(fastloss.MSE(), np.eye(3), [1.0, 100.0, 3.0])
    assert objective.value(objective.x0, rows=np.ma.array(rows, mask=[0, 1, 0])) == 5


@fastloss.define(n_truths=2, link=("identity", "log", "identity"))
def Band(low, high, centre, log_width, tilt, *, stiffness=1.0):
    spread = (low - centre) ** 2 + (high - centre * tilt) ** 2
    return spread * np.exp(-log_width) + stiffness * log_width


@fastloss.define(n_truths=2)
def Between(low, high, pred):
    return (pred - low) ** 2 * np.cosh(pred - high)


@fastloss.define
def Scaled(y, pred, *, factor=1.0):
    return np.cosh(factor * pred - y)


@each_layout
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("loss", "columns"),
    [
        (fastloss.GaussianNLL(), ()),
        (Band(), (2,)),
        (Between(), (2,)),
        (Scaled(factor=[1, 0.5]), (2,)),
    ],
    ids=["two predictions", "two truths and three predictions", "two truths", "array parameter"],
)
def test_several_columns(layout, loss, columns, dtype):
    rng = np.random.default_rng(0)
    X, y, weight = rng.random((700, 5), dtype), rng.random((700, *columns)), rng.random(700)
    objective = LinearObjective(loss, layout(X), y, sample_weight=weight, l2=rng.random(5))
    check(objective, X, y, weight, dtype=dtype)
    for rows in slice(100, 333), rng.permutation(700)[:50]:
        check(objective, X[rows], y[rows], weight[rows], rows=rows, dtype=dtype)


@each_layout
@each_path
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_offset_is_a_feature_with_a_fixed_coefficient(layout, outputs, dtype):
    loss, X, y = draw(1500, 6, outputs, dtype)
    wider = LinearObjective(loss, layout(X), y)
    w = points(wider, dtype)[0]
    offset = X[:, :1] * w[:outputs] if outputs > 1 else X[:, 0] * w[0]
    objective = LinearObjective(loss, layout(X[:, 1:]), y, offset=offset)
    tolerance = 1e-13 if dtype == "float64" else 1e-5
    for rows in None, slice(200, 900), np.arange(1499, 0, -7):
        (value, grad), expected = objective(w[outputs:], rows=rows), wider(w, rows=rows)
        assert_close(np.r_[value, grad], np.r_[expected[0], expected[1][outputs:]], tolerance)
    predicted = objective.predict(w[outputs:], X[:, 1:], offset=offset)
    assert_close(predicted, wider.predict(w, X), tolerance)


def test_a_flat_offset_goes_to_the_first_column_or_to_every_target():
    X, offset = np.ones((3, 1)), [1.0, 2.0, 3.0]
    for loss, y, expected in (
        (fastloss.GaussianNLL(), np.ones(3), [[1, 0], [2, 0], [3, 0]]),
        (fastloss.PoissonNLL(), np.ones((3, 2)), [[1, 1], [2, 2], [3, 3]]),
    ):
        objective = LinearObjective(loss, X, y, offset=offset)
        assert objective.predict(objective.x0, X, offset=offset).tolist() == expected
        assert objective.value(objective.x0) == pytest.approx(loss(y, expected))


def test_a_skipped_row_may_have_any_offset():
    X, y, offset = np.ones((3, 1)), [1, 0, 2], np.array([0.0, -np.inf, 1.0])
    expected = fastloss.poisson_nll([1, 2], [0.0, 1.0])
    for options in (
        {"offset": offset, "sample_weight": [1, 0, 1]},
        {"offset": np.ma.masked_invalid(offset)},
    ):
        objective = LinearObjective(fastloss.PoissonNLL(), X, y, **options)
        assert objective.value(objective.x0) == pytest.approx(expected)


@each_layout
@pytest.mark.parametrize("intercept", [True, False])
def test_the_hessian_is_that_of_the_products(isa, layout, intercept):
    shapes = [(70, features, 1) for features in (*range(1, 18), 23, 24, 63, 64, 65)]
    for shape in [*shapes, (1, 3, 1), (9000, 12, 1), (3000, 5, 4), (200, 3, 40)]:
        loss, X, y = draw(*shape)
        weight, l2 = np.arange(1, len(X) + 1) % 5, np.arange(shape[1])
        options = {"sample_weight": weight, "l2": l2, "fit_intercept": intercept}
        objective = LinearObjective(loss, layout(thinned(X)), y, **options)
        w, v = points(objective)
        assert_close(objective.hessian(w) @ v, objective.hessp(w, v))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_hessian_of_every_form_of_the_matrix(form):
    _, X, y = draw(210, 19, 1)
    X = thinned(np.abs(X * 2).round())
    hessian = LinearObjective(fastloss.MSE(), form(X), y).hessian(np.zeros(20))
    X = np.column_stack([X, np.ones(210)])
    assert_close(hessian, X.T @ X / 105)
