"""Large results may share an allocation, or be streamed past the cache."""

import numpy as np
import pytest
from problems import PLAIN, each_isa, flatten, over

import fastloss

SIZE = 8_200_000  # float32: beyond the footprint from which `out` is streamed to


@pytest.mark.parametrize("order", "CF")
def test_results_that_share_an_allocation_stay_apart(order):
    pred = np.arange(60_000.0).reshape(200, 300).copy(order)
    grad, hess = fastloss.MSE().grad_and_hess(0.0, pred, reduction="sum")
    assert not np.shares_memory(grad, hess)
    assert grad.strides == hess.strides == pred.strides
    assert np.array_equal(grad, 2 * pred)
    assert np.all(hess == 2)


@over(PLAIN, lambda loss: not loss.rows and loss.name != "rmse")
def test_streamed_results_equal_stored_ones(variant):
    dtype = "float32" if len(str(variant)) % 2 else "float64"
    few, repeats = variant.draw(1001, dtype), 15_000 // np.dtype(dtype).itemsize
    many = few.map(lambda array: np.tile(array, repeats))

    def results(problem):
        def room():
            arrays = tuple(np.empty_like(array) for array in problem.predictions)
            return arrays if len(arrays) > 1 else arrays[0]

        curvature = problem.build().grad_and_hess(
            *problem.args, reduction="none", out=(room(), room())
        )
        return *problem.run(reduction="none", out=room()), *flatten(curvature)

    for _ in each_isa():
        for got, expected in zip(results(many), results(few), strict=True):
            assert np.all(got.reshape(repeats, -1) == expected)


def test_a_hard_sample_among_streamed_ones(isa):
    pred, out = np.ones(SIZE, np.float32), np.empty(SIZE, np.float32)
    pred[SIZE // 2] = 1e30  # Its square needs float64, so its block is written twice.
    value, grad = fastloss.MSE().value_and_grad(np.zeros_like(pred), pred, reduction="sum", out=out)
    assert value == float(pred.max()) ** 2
    assert np.array_equal(grad, 2 * pred)


def test_out_at_any_alignment(isa):
    pred = np.arange(SIZE, dtype=np.float32)
    memory = np.zeros(SIZE + 32, np.float32)
    for start in (-memory.ctypes.data // 4 % 16 + shift for shift in (0, 1, 4)):
        out = memory[start : start + SIZE]
        fastloss.mse(np.zeros_like(pred), pred, reduction="sum", return_grad=True, out=out)
        assert np.array_equal(out, 2 * pred)
