"""A defined loss pickles as its expression, to a process that lacks the function."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import own_losses as own
import pytest
from storage import opened

import fastloss


def closure():
    costs = np.array([1.0, 10.0])

    @fastloss.define(n_truths=2, link=("identity", "log"))
    def Priced(y, price, mean, log_scale, *, power=2.0, df=3.0, kind="plain"):
        if power <= 0:
            raise ValueError("power must be positive")
        z = abs(y - mean) * np.exp(-log_scale)
        return costs * price * np.log(1 + z**power) + log_scale + math.lgamma(df)

    return Priced


Y, PRED = np.array([[[1.0, 2.0], [3.0, 0.5]]]), np.zeros((1, 2, 2))


def by_hand(power):
    return (2 * math.log(2) + 5 * math.log(1 + 3**power)) / 2 + math.log(2)


@pytest.mark.parametrize("protocol", [2, 5])
def test_it_comes_back_as_itself(protocol):
    for loss in (closure()(power=3), own.Asymmetric(over=[1, 2]), own.Asymmetric(over={"a": 1})):
        for again in (pickle.loads(pickle.dumps(loss, protocol)), copy.deepcopy(loss)):
            assert (type(again), again, hash(again)) == (type(loss), loss, hash(loss))
            assert again.spec == loss.spec


def test_another_process_uses_it_with_new_parameters_and_sends_it_back():
    code = """if True:
        import pickle, sys
        loss, y, pred = pickle.load(sys.stdin.buffer)
        other = type(loss)(power=1)
        pickle.dump((loss, other, loss(y, pred), other(y, pred)), sys.stdout.buffer)
    """
    Priced = closure()
    sent = pickle.dumps((Priced(power=3), Y, PRED))
    run = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True)
    loss, other, *values = pickle.loads(run.stdout)
    assert (loss, other) == (Priced(power=3), Priced(power=1))
    assert values == pytest.approx([by_hand(3), by_hand(1)])


class Started(own.Asymmetric):
    def best_constant(self, y_true, *, sample_weight=None):
        return 42.0


def test_a_subclass_keeps_its_methods():
    again = pickle.loads(pickle.dumps(Started(over=2)))
    assert again == Started(over=2) != own.Asymmetric(over=2)
    assert (again(0, 1.0), again.best_constant([0])) == (2, 42)


def test_stored_files():
    loss = opened("defined/closure", lambda: closure()(power=3))
    assert repr(loss) == "Priced(power=3, df=3.0, kind='plain')"
    assert loss(Y, PRED) == pytest.approx(by_hand(3))
    assert type(loss)(power=0.5)(Y, PRED) == pytest.approx(by_hand(0.5))

    loss = opened("defined/negative_binomial", own.NegativeBinomial)
    assert loss([2], [[0.0, 0.0]]) == pytest.approx(math.log(8))
    assert loss.spec.links == ("log", "log")

    loss = opened("defined/by_column", lambda: own.Asymmetric(over={"a": 2, "b": 4}))
    assert (loss([[0, 0]], [[1.0, 1.0]]), loss.spec.parameter_columns) == (3, ("a", "b"))


def renamed_state():
    restore, (state,) = closure()().__reduce_ex__(5)
    return restore, state | {"name": "Elsewhere"}


@pytest.mark.parametrize("changed", [{"power": -1}, {"df": 4}, {"kind": "other"}])
def test_parameters_that_need_the_python_code_are_refused(changed):
    restore, state = renamed_state()
    with pytest.raises(ValueError, match=r"came from a pickle.*define the loss again"):
        type(restore(state))(**changed)


def test_a_later_release_is_recognised():
    restore, state = renamed_state()
    with pytest.raises(ValueError, match="upgrade fastloss"):
        restore(state | {"fastloss_format": 99})
    state["expression"]["entries"] += (("besselj", 0),)
    with pytest.raises(ValueError, match=r"besselj.*upgrade fastloss"):
        restore(state)
