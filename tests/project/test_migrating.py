"""Each row of docs/migrating.md: their call and ours give the same number."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastloss

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
MODULES = {
    "PyTorch": {"F": "torch.nn.functional"},
    "Keras": {"losses": "keras.losses"},
    "optax": {"losses": "optax.losses"},
    "scikit-learn": {"metrics": "sklearn.metrics", "losses": "sklearn._loss.loss"},
}


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")  # JAX narrows to float32
@pytest.mark.parametrize("library", MODULES)
def test_calls_agree(library):
    modules = {alias: pytest.importorskip(name) for alias, name in MODULES[library].items()}
    rng = np.random.default_rng(0)
    pred, z = rng.normal(size=(2, 12))
    p, w = rng.uniform(0.1, 0.9, (2, 12))
    Y, P = rng.dirichlet([3, 3, 3], (2, 12))
    arrays = {"pred": pred, "z": z, "p": p, "w": w, "Y": Y, "P": P, "Z": rng.normal(size=(12, 3))}
    arrays |= {"y": np.arange(12.0) % 2, "labels": np.arange(12) % 3, "cw": np.array([1, 2, 0.5])}
    convert = pytest.importorskip("torch").tensor if library == "PyTorch" else np.copy
    their_names = {"np": np, **modules, **{name: convert(x) for name, x in arrays.items()}}
    our_names = {"np": np, **{name: getattr(fastloss, name) for name in fastloss.__all__}, **arrays}

    section = PAGE.read_text().split(f"\n## {library}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(.+?)` \| `(.+?)` \|", section, re.MULTILINE)
    assert len(rows) > 10
    for theirs, ours in rows:
        expected = np.asarray(eval(theirs, their_names))
        np.testing.assert_allclose(eval(ours, our_names), expected, rtol=1e-5, err_msg=theirs)
