"""What a caller does to the arrays afterwards, and tables as people hold them."""

import pickle
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from unfused import assert_close, check, draw, points

import fastloss
import fastloss.dask
from fastloss import MSE, LinearObjective


def results(objective):
    w, v = points(objective)
    return np.hstack([*objective(w), objective.hessp(w, v), objective.hessian(w).ravel()])


def reshape(array):
    array.shape = (-1, 1)


def retype(array):
    array.dtype = np.uint8


def resize(array):
    try:
        array.resize(1, refcheck=False)
    except ValueError:  # The objective holds it where it is.
        assert array.size > 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("change", [reshape, retype, resize])
@pytest.mark.parametrize("form", ["dense", "view", "CSR"])
def test_changing_the_form_of_the_arrays_changes_nothing(change, form):
    loss, X, y = draw(3000, 20, 3)
    weight, offset = np.linspace(1, 2, 3000), X[:, :3].copy()
    given = {"dense": X, "view": X[:, 2:], "CSR": sparse.csr_array(X)}[form]
    if form == "CSR":
        given.data, given.indices, given.indptr = arrays = [
            array.copy() for array in (given.data, given.indices, given.indptr)
        ]
    objective = LinearObjective(loss, given, y, sample_weight=weight, offset=offset)
    before = results(objective)
    for array in (*(arrays if form == "CSR" else [X]), y, weight, offset):
        change(array)
    np.testing.assert_array_equal(results(objective), before)


@pytest.mark.parametrize("outputs", [3, 70])
def test_new_values_of_y_and_the_weights_are_not_seen_and_those_of_x_wholly(outputs):
    loss, X, y = draw(300, 4, outputs)
    weight = np.arange(300.0) % 3
    objective, old = LinearObjective(loss, X, y, sample_weight=weight), (y.copy(), weight.copy())
    y[:], weight[:] = -5, 1000
    X *= 2
    check(objective, X, *old)
    clean = X.copy()
    X[3, 1] = np.nan  # A skipped row.
    check(objective, clean, *old)


def test_a_tensor_can_be_resized_afterwards():
    torch = pytest.importorskip("torch")
    X = torch.ones(500, 8, dtype=torch.float64)
    objective = LinearObjective(MSE(), X, np.ones(500))
    X.resize_(50_000, 8).fill_(7)
    assert objective(objective.x0)[1] == pytest.approx(np.full(9, -2))


def test_a_copy_holds_data_of_its_own():
    loss, X, y = draw(50, 4, 1)
    twin, kept = pickle.loads(pickle.dumps(LinearObjective(loss, X, y))), X.copy()
    X[:] = 0
    check(twin, kept, y)


def test_columns_are_known_by_name():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [100.0, 200.0]})
    l2 = pd.Series({"b": 5.0, "a": 3.0})
    for make, form in (
        (LinearObjective, pd.DataFrame),
        (fastloss.dask.LinearObjective, lambda table: dd.from_pandas(table, npartitions=2)),
    ):
        objective = make(MSE(), form(frame), [1.0, 2.0], l2=l2)
        assert objective.l2.tolist() == [3, 5]
        w = objective.pack([1.0, 0.0])
        assert np.asarray(objective.predict(w, form(frame))).tolist() == [1, 2]
        with pytest.raises(ValueError, match="order"):
            objective.predict(w, form(frame[["b", "a"]]))


def peak_bytes(frame):
    LinearObjective(MSE(), frame[:5], np.zeros(5))  # Imports are not counted.
    tracemalloc.start()
    objective = LinearObjective(MSE(), frame, np.ones(len(frame)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    check(objective, frame.to_numpy(float), np.ones(len(frame)))
    return peak


def test_mixed_columns_are_not_boxed_and_sparse_ones_stay_sparse():
    rng = np.random.default_rng(0)
    mixed = pd.DataFrame(rng.normal(size=(4000, 30))).assign(flag=True, count=pd.array([1] * 4000))
    assert peak_bytes(mixed) < 1.5 * 8 * mixed.size
    dummies = pd.get_dummies(rng.integers(0, 200, 4000), sparse=True).assign(x=rng.random(4000))
    assert peak_bytes(dummies) < 0.2 * 8 * dummies.size


def test_a_large_frame_of_dummies_is_never_float64_all_at_once():
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(rng.integers(0, 200, 22_000)).assign(x=rng.random(22_000))
    assert peak_bytes(frame) < 0.4 * 8 * frame.size
    frame.loc[21_000, "x"] = np.nan
    with pytest.raises(ValueError, match=r"X\[21000, 200\] is nan"):
        LinearObjective(MSE(), frame, np.ones(22_000))


def test_dask_takes_unknown_lengths_and_nullable_columns():
    table = pd.DataFrame({"a": range(12), "b": [True, False] * 6, "y": np.arange(12.0) ** 2})
    table = table.convert_dtypes()
    lazy, kept = dd.from_pandas(table, npartitions=4), table[table["a"] > 3]
    lazy = lazy[lazy["a"] > 3]
    whole = LinearObjective(MSE(), kept[["a", "b"]], kept["y"], offset=kept["a"])
    with dask.config.set(scheduler="synchronous"):
        ours = fastloss.dask.LinearObjective(MSE(), lazy[["a", "b"]], lazy["y"], offset=lazy["a"])
        assert_close(results(ours), results(whole))
        w = points(whole)[0]
        predicted = ours.predict(w, lazy[["a", "b"]], offset=lazy["a"])
        assert isinstance(predicted, da.Array)
        assert_close(predicted.compute(), whole.predict(w, kept[["a", "b"]], offset=kept["a"]))
