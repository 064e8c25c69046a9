import math
import tracemalloc

import numpy as np
import pytest
from coupled_problems import LISTS, NDCG, PAIRS, Problem, assert_close, check_first_order, ranking

import fastloss

each = pytest.mark.parametrize("loss", [LISTS, PAIRS, NDCG], ids=repr)


@each
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_groups_and_scores_far_apart(loss, dtype):
    problem = ranking(loss, 400, groups=1, spread=200)
    check_first_order(problem._replace(z=problem.z.astype(dtype)), 8)


def test_lists_of_very_different_lengths():
    groups = np.repeat(np.arange(403), [1500, 2, 90] + [3, 4] * 200)
    problem = ranking(LISTS, len(groups))
    for labels in (groups, np.random.default_rng(0).permutation(groups)):
        check_first_order(problem._replace(data={"groups": labels}), reduction="none")


@each
def test_a_matrix_has_a_group_on_each_line(loss):
    _, y, z, _ = ranking(loss, 60)
    weight, groups = np.arange(6.0), np.arange(60) // 10
    flat = loss.value_and_grad(y, z, groups=groups, sample_weight=weight[groups])
    matrix = loss.value_and_grad(y.reshape(6, 10), z.reshape(6, 10), sample_weight=weight)
    assert_close(matrix[0], flat[0])
    assert_close(matrix[1].ravel(), flat[1])
    check_first_order(Problem(loss, y.reshape(6, 10), z.reshape(6, 10), {}), reduction="none")
    assert loss(y, z) == loss(y, z, groups=["one"] * 60) == loss(y[:, None], z[:, None])


@pytest.mark.parametrize("relevance", [40, 5000])
def test_a_huge_relevance(relevance):
    expected = math.log(2) * (1 - 1 / math.log2(3))
    assert NDCG([relevance, 0], [0.0, 0.0]) == pytest.approx(expected, 1e-15)


@pytest.mark.parametrize("loss", [PAIRS, NDCG], ids=repr)
def test_groups_without_pairs_add_nothing_but_count(loss):
    y, z, groups = [3, 2, 2, 0, 0, 1, 0], np.arange(7.0), list("abbccdd")
    values, grad = loss.value_and_grad(y, z, groups=groups, reduction="none")
    assert not values[:3].any() and not grad[:5].any()
    assert loss(y, z, groups=groups) == values[3] / 4 > 0


@each
def test_groups_of_one(loss):
    value, grad = loss.value_and_grad([1, 2], [3.0, 4.0], groups=[0, 1])
    assert (value, *grad) == (0, 0, 0)


def test_equal_scores_rank_in_the_order_of_their_rows():
    for n in (10, 100):
        problem = ranking(NDCG, n, groups=1)
        check_first_order(problem._replace(z=problem.z.round()))


@each
def test_limits(loss):
    y, groups = [1, 0, 1, 0, 1, 0], [0, 0, 1, 1, 2, 2]
    z = [0, -np.inf, -np.inf, 0, np.nan, 0]
    values, grad = loss.value_and_grad(y, z, groups=groups, reduction="none")
    np.testing.assert_array_equal(values, [0, np.inf, np.nan])
    np.testing.assert_array_equal(np.sign(grad), [0, 0, -1, 1, np.nan, np.nan])
    assert math.isfinite(loss([1, 0], np.float32([-3e38, 3e38])))


def test_pairs_take_no_memory():
    y, z = np.arange(3000), np.zeros(3000, np.float32)
    NDCG(y[:2], z[:2])
    tracemalloc.start()
    value = PAIRS.value_and_grad(y, z)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(math.log(2) * 3000 * 2999 / 2, 1e-6)
    assert peak < 200 * len(y)


@each
def test_bad_input_is_named(loss):
    z = np.zeros(3)
    with pytest.raises(ValueError, match=r"y_true\[2\] is nan"):
        loss([1, 0, np.nan], z)
    if loss != PAIRS:
        with pytest.raises(ValueError, match=r"0 or more, but y_true\[1\] is -1"):
            loss([1, -1, 0], z)
    with pytest.raises(ValueError, match="constant within a group, but varies in group b"):
        loss([1, 0, 0], z, groups=list("abb"), sample_weight=[1, 1, 2])
    with pytest.raises(ValueError, match="with groups, y_true must be a vector"):
        loss(np.eye(3), np.eye(3), groups=[0, 1, 2])
    with pytest.raises(TypeError, match="ndcg must be True or False"):
        fastloss.PairwiseLogistic(ndcg="no")
