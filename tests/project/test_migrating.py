"""Each row of docs/migrating.md: their call and ours give the same number."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import fastloss

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
MODULES = {
    "PyTorch": {
        "torch": "torch",
        "F": "torch.nn.functional",
        "distributions": "torch.distributions",
    },
    "Keras": {"losses": "keras.losses"},
    "optax": {"losses": "optax.losses"},
    "scikit-learn": {"metrics": "sklearn.metrics", "losses": "sklearn._loss.loss"},
}
OURS = {"np": np, **{name: getattr(fastloss, name) for name in fastloss.__all__}}
ROWS = np.arange(12.0)[:, None]
GROUPS = [5, 7]


def rows_of(library):
    """The first three cells of each row of its table."""
    section = PAGE.read_text().split(f"\n## {library}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(.+?)` \| `(.+?)` \|(.*?)\|", section, re.MULTILINE)
    assert len(rows) == section.count("\n|") - 2 > 5
    return rows


def arrays():
    rng = np.random.default_rng(0)
    pred, z = rng.normal(size=(2, 12))
    p, w = rng.uniform(0.1, 0.9, (2, 12))
    Y, P = rng.dirichlet([3, 3, 3], (2, 12))
    Z, A, B, C = rng.normal(size=(4, 12, 3))
    return {
        **{"pred": pred, "z": z, "p": p, "w": w, "Y": Y, "P": P, "Z": Z, "A": A, "B": B, "C": C},
        **{"y": np.arange(12.0) % 2, "labels": np.arange(12) % 3, "cw": np.array([1, 2, 0.5])},
        **{"S": rng.normal(size=(2, 7, 3)), "words": np.array([[1, 1, 2], [2, 1, 0]])},
        **{"frames": np.array([7, 5]), "letters": np.array([3, 2])},
    }


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")  # JAX narrows to float32
@pytest.mark.parametrize(
    "library",
    [
        "PyTorch",
        "scikit-learn",
        pytest.param("Keras", marks=pytest.mark.migration),
        pytest.param("optax", marks=pytest.mark.migration),
    ],
)
def test_calls_agree(library, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))  # It writes its settings there.
    modules = {alias: import_module(name) for alias, name in MODULES[library].items()}
    convert = modules["torch"].tensor if library == "PyTorch" else np.copy
    their_names = {"np": np, **modules, **{name: convert(x) for name, x in arrays().items()}}
    for theirs, ours, _ in rows_of(library):
        expected = np.asarray(eval(theirs, their_names))
        np.testing.assert_allclose(eval(ours, OURS | arrays()), expected, 1e-5, err_msg=theirs)


def truth_for(loss):
    times, events = np.arange(12.0) % 5 + 1, np.arange(12) % 3 > 0
    if loss.spec.survival == "risk":
        return np.c_[times + np.arange(12) / 16, events]
    if loss.spec.survival == "time":
        return np.c_[times, np.where(events, times, np.inf)]
    return events * 1.0 if loss.spec.truth_domain == "probability" else times


def xgboost_leaves(params, loss, y, z):
    """Each row's leaf in one tree, and the sum of the gradients in each leaf."""
    xgboost = import_module("xgboost")
    labels = {"label": y, "group": GROUPS if loss.spec.coupling == "groups" else None}
    if loss.spec.survival == "risk":
        labels = {"label": y[:, 0] * (2 * y[:, 1] - 1)}
    elif loss.spec.survival == "time":
        labels = {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, 1]}
    data = xgboost.DMatrix(ROWS, base_margin=z, nthread=1, **labels)
    plain = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": 12, "nthread": 1}
    booster = xgboost.train(params | plain, data, 1)
    nodes = booster.trees_to_dataframe().set_index("Node")
    return booster.predict(data, pred_leaf=True).ravel(), -nodes.Gain * nodes.Cover


def lightgbm_leaves(params, loss, y, z):
    lightgbm = import_module("lightgbm")
    data = lightgbm.Dataset(ROWS, y, init_score=z, group=GROUPS)
    plain = {"eta": 1, "min_data": 0, "min_data_in_bin": 1, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(params | plain, data, 1)
    nodes = booster.trees_to_dataframe().set_index("node_index")
    leaves = [f"0-L{leaf}" for leaf in booster.predict(ROWS, pred_leaf=True, num_threads=1).flat]
    return np.array(leaves), -nodes.value * nodes.weight


@pytest.mark.parametrize(
    ("library", "leaves_of"), [("XGBoost", xgboost_leaves), ("LightGBM", lightgbm_leaves)]
)
def test_objectives_agree(library, leaves_of):
    z = arrays()["z"]
    for params, ours, factor in rows_of(library):
        loss = eval(ours, OURS)
        y = truth_for(loss)
        groups = {"groups": np.repeat([0, 1], GROUPS)} if loss.spec.coupling == "groups" else {}
        grad = float(factor) * loss.value_and_grad(y, z, reduction="sum", **groups)[1]
        leaves, sums = leaves_of(eval(params), loss, y, z)
        assert len(set(leaves)) > 5
        for leaf in set(leaves):
            assert grad[leaves == leaf].sum() == pytest.approx(sums[leaf], 1e-4, 1e-5), params
