"""fastloss.dask on two worker processes, which these tests start on the loopback interface."""

import os
import threading

import dask
import dask.array as da
import distributed
import numpy as np
import psutil
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import fastloss
from fastloss import metrics
from fastloss.dask import LinearObjective, accumulate, wrap
from fastloss.streaming import ConfusionCounts, RegressionMoments

WORKER_BYTES = 500_000_000
LOSS = fastloss.SoftmaxCrossEntropy(class_weight=[1, 2, 3, 4])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=WORKER_BYTES,
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def both_workers(client):
    client.wait_for_workers(2, timeout=120)


@pytest.fixture(scope="module")
def data():
    """The labels are sorted, so that most chunks hold one class."""
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(4, size=24_000))
    return y, rng.normal(size=(len(y), 4)) + np.eye(4)[y], rng.random(len(y))


def chunked(y, z, weight):
    return da.from_array(y, 3500), da.from_array(z, (2000, 3)), da.from_array(weight, 5000)


def assert_equals_one_machine(y, z, weight, data):
    (value, grad), moments, counts = dask.compute(
        wrap(LOSS).value_and_grad(y, z, sample_weight=weight),
        accumulate(RegressionMoments(), y, z[:, 3], sample_weight=weight),
        accumulate(ConfusionCounts(), y, z.argmax(axis=1)),
    )
    y, z, weight = data
    expected_value, expected_grad = LOSS.value_and_grad(y, z, sample_weight=weight)
    assert value == pytest.approx(expected_value, rel=1e-14)
    assert_allclose(grad, expected_grad, rtol=1e-14)
    r2 = metrics.r2_score(y, z[:, 3], sample_weight=weight)
    assert moments.r2_score() == pytest.approx(r2, rel=1e-14)
    assert_array_equal(counts.confusion_matrix(), metrics.confusion_matrix(y, z.argmax(axis=1)))


def test_the_cluster_listens_on_loopback_only(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_results_equal_those_of_one_machine(data):
    assert_equals_one_machine(*chunked(*data), data)


def test_the_gradient_stays_on_the_workers(client, data):
    y, z, _ = chunked(*data)
    grad = wrap(LOSS).value_and_grad(y, z)[1].persist()
    distributed.wait(grad, timeout=120)
    holders = client.who_has(distributed.futures_of(grad))
    assert len(holders) == 12
    assert all(holders.values())


def bytes_between_workers(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def test_a_linear_fit_moves_only_vectors(client):
    X = da.random.default_rng(0).normal(size=(120_000, 50), chunks=(15_000, 50)).persist()
    y = da.arange(len(X), chunks=25_000) // 40_000
    ours = LinearObjective(fastloss.SoftmaxCrossEntropy(), X, y, l2=0.01)
    before, points = bytes_between_workers(client), []

    def recorded(w):
        points.append(w)
        return ours(w)

    fit = scipy.optimize.minimize(recorded, ours.x0 + 0.1, jac=True, method="L-BFGS-B")
    # A chunk is 6 MB. A message of results is counted with its headers, at about 10 kB.
    assert bytes_between_workers(client) - before < len(points) * 100_000 < X.blocks[0].nbytes
    whole = fastloss.LinearObjective(ours.loss, X.compute(), y.compute(), l2=0.01)
    expected = scipy.optimize.minimize(whole, whole.x0 + 0.1, jac=True, method="L-BFGS-B")
    assert ours.unpack(fit.x)[0].shape == (3, 50)
    assert_allclose(fit.x, expected.x, atol=1e-10)


def test_tasks_start_no_threads_of_their_own(client):
    assert set(client.run(fastloss.get_num_threads).values()) == {1}

    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    def large_call():
        fastloss.log_cosh(0, np.ones(2_000_000))

    client.run(fastloss.set_num_threads, 4)  # As on a worker that was started without a nanny.
    X = da.ones((4_000_000, 2), chunks=(1_000_000, 2)).persist()
    distributed.wait(X, timeout=120)
    before = client.run(native_threads)
    wrap(fastloss.LogCosh()).value_and_grad(0, X)[1].sum().compute()
    accumulate(RegressionMoments(), X, X).compute()
    objective = LinearObjective(fastloss.LogCosh(), X, X[:, 0])
    objective(objective.x0)
    after = client.run(native_threads)
    client.run(large_call)
    outside_a_task = client.run(native_threads)
    client.run(fastloss.set_num_threads, 1)
    assert all(after[worker] <= before[worker] < outside_a_task[worker] for worker in before)


def test_an_input_larger_than_the_workers_memory(client):
    size, chunk = 200_000_000, 1_000_000
    pred = da.arange(size, chunks=chunk, dtype=np.float64)
    assert pred.nbytes > 3 * WORKER_BYTES
    workers = client.run(os.getpid)
    value, grad = wrap(fastloss.MSE()).value_and_grad(0, pred)
    r2 = accumulate(RegressionMoments(), pred, pred + 1e7).r2_score()
    value, slope, r2 = dask.compute(value, grad.sum(), da.from_delayed(r2, (), float))
    assert value == pytest.approx((size - 1) * (2 * size - 1) / 6, rel=1e-14)
    assert slope == pytest.approx(size - 1, rel=1e-14)
    assert r2 == pytest.approx(1 - 1e14 / ((size**2 - 1) / 12), rel=1e-14)
    assert client.run(os.getpid) == workers  # None was restarted for want of memory.


def test_a_worker_dies_in_the_middle_of_a_run(data, tmp_path):
    died, this_process = tmp_path / "died", os.getpid()

    def dying_once(block, block_id=None):
        if block_id == (6, 0) and os.getpid() != this_process and not died.exists():
            died.touch()
            psutil.Process().kill()
        return block

    y, z, weight = chunked(*data)
    assert_equals_one_machine(y, z.map_blocks(dying_once, meta=z._meta), weight, data)
    assert died.exists()


def test_a_worker_dies_holding_a_linear_models_chunks(client, data):
    y, X, weight = chunked(*data)
    ours = LinearObjective(LOSS, X, y, sample_weight=weight)
    whole = fastloss.LinearObjective(LOSS, data[1], data[0], sample_weight=data[2])
    w = np.cos(np.arange(len(ours.x0)))
    before = ours(w)
    held = client.has_what()
    victim = psutil.Process(client.run(os.getpid)[max(held, key=lambda name: len(held[name]))])
    assert victim in psutil.Process().children(recursive=True)
    victim.kill()
    for again, first, expected in zip(ours(w), before, whole(w), strict=True):
        assert_array_equal(again, first)
        assert_allclose(again, expected, atol=1e-14)
