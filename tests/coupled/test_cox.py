import itertools
import math

import numpy as np
import pytest
from coupled_problems import assert_close, check_first_order, check_second_order, survival

import fastloss
from fastloss import cox_nll
from fastloss._core.records import survival_table


@pytest.mark.parametrize("offset", [0, 1000, -1e6, 1e300])
def test_ties_in_any_order_and_at_any_offset(offset):
    for y in itertools.permutations([[1, 1], [1, 1], [2, 0]]):
        z = np.full(3, offset)
        assert cox_nll(y, z, ties="breslow", reduction="sum") == pytest.approx(math.log(9), 1e-15)
        assert cox_nll(y, z, reduction="sum") == pytest.approx(math.log(6), 1e-15)


@pytest.mark.parametrize("fields", ["status time", "time status", "status stop start"])
def test_records_of_a_time_and_an_event(fields):
    loss, y, z, _ = survival(late="start" in fields)
    columns = {"start": y[:, 0], "stop": y[:, -2], "time": y[:, -2], "status": y[:, -1] == 1}
    records = np.rec.fromarrays([columns[name] for name in fields.split()], names=fields.split())
    assert cox_nll(records, z) == loss.bind(records)(z) == cox_nll(y, z)
    hidden = np.ma.array(z, mask=np.arange(len(z)) == 3)
    assert cox_nll(records, hidden) == cox_nll(np.ma.array(records, mask=hidden.mask), z)
    with pytest.raises(ValueError, match="an event that is boolean or named 'event'"):
        cox_nll(np.zeros(3, "f8,f8"), z[:3])


def test_records_as_bounds_on_the_time():
    records = np.array([(True, 2.0), (False, 3.0)], [("status", "?"), ("days", "f8")])
    assert survival_table(fastloss.AFTNLL().spec, records).tolist() == [[2, 2], [3, np.inf]]
    with pytest.raises(ValueError, match=r"y_true\[0\] has 2"):
        survival_table(fastloss.AFTNLL().spec, np.array([(1, 2)], [("t", "f8"), ("event", "i1")]))


def test_no_events():
    value, grad = cox_nll([[1, 0], [2, 0]], [3.0, 4.0], return_grad=True)
    assert (value, grad.tolist()) == (0, [0, 0])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("times", [10, 400])
@pytest.mark.parametrize("spread", [40, 300, 1e5])
def test_scores_far_apart(late, times, spread):
    problem = survival(100, times=times, late=late, weighted=times == 10, spread=spread)
    check_first_order(problem)
    check_second_order(problem)


def test_a_late_entry_of_huge_risk_leaves_earlier_sets_whole():
    y = [[0, 1, 1], [0, 2, 0], [5, 6, 1]]
    for huge in (50.0, 700.0, np.inf):
        value, grad = cox_nll(y, [0.0, 0.0, huge], reduction="sum", return_grad=True)
        assert_close([value, *grad], [math.log(2), -0.5, 0.5, 0], 2)


def test_a_confident_order_keeps_its_digits():
    y, z, tiny = [[1, 1], [2, 1]], [100.0, 0.0], math.exp(-100)
    value, grad = cox_nll(y, z, reduction="sum", return_grad=True)
    hess = fastloss.CoxNLL().grad_and_hess(y, z, reduction="sum")[1]
    np.testing.assert_allclose([value, *grad, *hess], np.array([1, -1, 1, 1, 1]) * tiny, 1e-15)


def test_infinite_scores_give_the_limit():
    y = [[1, 1], [2, 1], [3, 0]]
    assert cox_nll(y, [0, 0, -np.inf], reduction="sum") == pytest.approx(math.log(2))
    value, grad = cox_nll(y, [0, 0, np.inf], reduction="sum", return_grad=True)
    assert (value, grad.tolist()) == (np.inf, [-1, -1, 2])


def test_nan_stays_in_its_stratum():
    y, z = [[1, 1], [2, 0]] * 2, [0, np.nan, 0, 0]
    value, grad = cox_nll(y, z, groups=list("aabb"), reduction="sum", return_grad=True)
    np.testing.assert_array_equal([value, *grad], [np.nan, np.nan, np.nan, -0.5, 0.5])


def test_many_strata_each_at_its_own_offset():
    problem = survival(2500, strata=300, late=True)
    check_first_order(problem._replace(z=problem.z + 1000 * (problem.data["groups"] > 200)))


def test_splitting_a_row_changes_nothing():
    problem = survival(20_000, times=10**6)
    stop, event = problem.y.T
    cut = np.floor(stop * np.random.default_rng(0).random(len(stop)))
    y = np.vstack([np.column_stack(c) for c in ([0 * cut, cut, 0 * cut], [cut, stop, event])])
    value, grad = cox_nll(y, np.tile(problem.z, 2), reduction="sum", return_grad=True)
    whole = problem.through(fastloss, reduction="sum", return_grad=True)
    assert_close(value, whole[0], 4)
    assert_close(grad.reshape(2, -1).sum(axis=0), whole[1], 4)


def test_under_breslow_a_weight_repeats_a_row():
    _, y, z, _ = survival()
    counts = np.arange(len(z)) % 3
    repeated = cox_nll(y.repeat(counts, 0), z.repeat(counts), ties="breslow")
    assert_close(cox_nll(y, z, ties="breslow", sample_weight=counts), repeated)


def test_one_score_for_all_and_a_column():
    _, y, z, _ = survival()
    assert cox_nll(y, 2.0, return_grad=True) == (pytest.approx(cox_nll(y, 0 * z)), 0)
    assert cox_nll(y, z[:, None], return_grad=True)[1].shape == (len(z), 1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[1, 1], [-2, 0]], {}, r"0 or more, but y_true\[1, 0\] is -2"),
        ([[np.nan, 1], [2, 0]], {}, r"y_true\[0, 0\] is nan"),
        ([[1, 1], [np.inf, 1]], {}, r"finite time .* y_true\[1, 0\] is inf"),
        ([[1, 1], [2, 2]], {}, r"events, 0 or 1.* y_true\[1, 1\] is 2"),
        ([[0, 1, 1], [3, 2, 0]], {}, r"after their starts, but y_true\[1, 1\] is 2"),
        ([[1, 1, 1], [0, 2, 0]], {}, r"after their starts, but y_true\[0, 1\] is 1"),
        ([1, 2], {}, r"columns \(time, event\)"),
        ([[1, 1]], {}, r"y_pred has shape \(2,\)"),
        ([[1, 1], [2, 0]], {"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ([[1, 1], [2, 0]], {"sample_weight": [1, 1, 1]}, r"sample_weight has shape \(3,\)"),
        ([[1, 1], [2, 0]], {"groups": [1]}, "groups has 1 labels"),
        ([[1, 1], [2, 0]], {"ties": "exact"}, "ties must be"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        cox_nll(y, [0.0, 0.0], **options)


def test_a_frame():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"start": 0, "stop": [1, 1, 2], "event": [True, True, False]})
    assert cox_nll(frame, np.zeros(3), reduction="sum") == pytest.approx(math.log(6))
    for columns in (["stop", "start", "event"], ["event", "time"]):
        with pytest.raises(ValueError, match="order"):
            cox_nll(frame.assign(time=1)[columns], np.zeros(3))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("spread", [1, 500])
def test_threads_within_one_stratum(late, spread):
    problem = survival(40_000, times=5000, late=late, spread=spread)
    bound, before, results = problem.bound(), fastloss.get_num_threads(), []
    try:
        for threads in (1, 3):
            fastloss.set_num_threads(threads)
            results.append([*bound.grad_and_hess(problem.z), bound.hessp(problem.z, problem.z)])
    finally:
        fastloss.set_num_threads(before)
    np.testing.assert_array_equal(*results)
