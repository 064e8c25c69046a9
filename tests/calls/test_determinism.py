"""The same bits for any thread count, from concurrent callers, and in a forked child."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from awkward import fortran, strided
from problems import ALL_PLAIN, assert_identical, both_dtypes, over, variant

import fastloss


def large(variant, dtype, classes=7):
    """Enough blocks for five threads, one of which holds extremes."""
    n = 150_001 // (classes if variant.loss.rows else 1)
    if variant.loss.name in ("info_nce", "pairwise_logistic"):  # Their work is quadratic.
        n = min(n // 20, 700)
    problem = variant.draw(n, dtype, classes=classes)
    if variant.loss.structured:
        return problem
    extremes = variant.draw(3, dtype, classes=classes, reach=40)
    for array, extreme in zip(problem.args, extremes.args, strict=True):
        array[n // 3 : n // 3 + 3] = extreme
    return problem


@over(ALL_PLAIN)
@both_dtypes
def test_thread_count_changes_no_bit(variant, dtype):
    problem = large(variant, dtype)
    weights = np.random.default_rng(0).random(len(problem.pred))
    runs = [problem.run, lambda: problem.call(sample_weight=weights), problem.map(strided).run]
    if variant.loss.rows:
        runs += [problem.map(fortran).run, large(variant, dtype, classes=1001).run]
    for run in runs:
        fastloss.set_num_threads(1)
        expected = run()
        for threads in (2, 5):
            fastloss.set_num_threads(threads)
            assert_identical(run(), expected)


def test_concurrent_callers():
    fastloss.set_num_threads(3)
    names = ("mse", "sigmoid_cross_entropy", "softmax_cross_entropy", "rmse")
    problems = [large(variant(name), "float32") for name in names]
    problems += [problem.map(strided) for problem in problems]
    expected = [problem.run() for problem in problems]
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(lambda problem: problem.run(), problems * 10)
        for got, wanted in zip(results, expected * 10, strict=True):
            assert_identical(got, wanted)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")  # Python and JAX warn of any fork beside threads
def test_forked_child():
    fastloss.set_num_threads(3)
    problem = large(variant("sigmoid_cross_entropy"), "float32")
    expected = problem.run()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_identical(problem.run(), expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert_identical(problem.run(), expected)
