"""Pickled losses are a stored format."""

import copy
import pickle

import numpy as np
import pytest
from storage import opened, private_names

import fastloss
from fastloss._core import stored
from fastloss._losses.base import BaseLoss

Y = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
P = np.array([[0.7, 0.3], [0.4, 0.6], [0.05, 0.95]])
LABELS = np.array([0, 1, 0])
BOUNDS = np.array([[1.0, 1.0], [2.0, np.inf], [0.5, 3.0]])
CLASSES = {"axis": 1, "class_weight": [1.0, 3.0], "ignore_index": -1}
TIMES = np.array([[1, 1], [1, 1], [2, 0]])
OVERLAP = {"alpha": 0.3, "beta": 0.9, "smooth": 0.5, "axis": 1, "per_sample": True}

# The options, the arrays of a call, and its value when the file was written.
DEFAULTS = {
    "BinaryCrossEntropy": ((Y, P), 1.28774428042),
    "CategoricalCrossEntropy": ((Y, P), 1.28774428042),
    "CTC": (([[1]], P[None]), 0.2310998540197),
    "CosineDistance": ((Y, P), 0.3987486141738),
    "Distillation": ((Y, P), 0.1750054144793),
    "CoxNLL": ((TIMES, P[:, 0]), 0.4825665205798),
    "EnsembleCRPS": ((LABELS, P), 0.375),
    "Entropy": ((P,), 0.4941304041367),
    "AFTNLL": ((BOUNDS, P), 1.163520450592),
    "BetaNLL": ((P[:, 1], P), 0.2758861401136),
    "Expectile": ((Y, P), 0.1920833333333),
    "GaussianCRPS": ((LABELS, P), 0.5218999919404),
    "NegativeBinomialNLL": ((LABELS, P), 1.134195165879),
    "StudentTNLL": ((LABELS, P), 1.674084272398),
    "ZeroInflatedPoissonNLL": ((LABELS, P), 0.9298492140072),
    "GammaNLL": ((Y + 1, P), 1.465188669824),
    "GaussianNLL": ((Y, P, -P), 1.011882793876),
    "Hinge": ((Y, P), 1.05),
    "Huber": ((Y, P), 0.1920833333333),
    "InfoNCE": ((Y, P), 4.952999013949),
    "KLDivergence": ((Y, P), 1.28774428042),
    "ListwiseSoftmax": ((Y, P), 0.7841026655045),
    "LogCosh": ((Y, P), 0.1728446110123),
    "MAE": ((Y, P), 0.55),
    "MSE": ((Y, P), 0.3841666666667),
    "PairwiseLogistic": ((Y, P), 0.7841026655045),
    "MulticlassHinge": ((LABELS, P), 1.1),
    "Pinball": ((Y, P), 0.275),
    "PoissonNLL": ((Y, P), 1.494089294795),
    "PseudoHuber": ((Y, P), 0.1667916782438),
    "RMSE": ((Y, P), 0.6198117993929),
    "SigmoidCrossEntropy": ((Y, P), 0.7589100918507),
    "SigmoidDice": ((Y, P), 0.4680772500430),
    "SigmoidFocal": ((Y, P), 0.2552309925918),
    "SoftmaxCrossEntropy": ((Y, P), 0.7841026655045),
    "SoftmaxEntropy": ((P,), 0.6543371935479),
    "SoftmaxDice": ((Y, P), 0.5275014714366),
    "SoftmaxFocal": ((Y, P), 0.2770582174507),
    "SoftmaxKLDivergence": ((Y, P), 0.7841026655045),
    "SquaredHinge": ((Y, P), 1.434166666667),
    "Triplet": ((Y, P, -P), 0.3091742194679),
    "TweedieNLL": ((Y, P), 3.402102965832),
}
OPTIONS = {
    "BinaryCrossEntropy": ({"eps": 0.1}, (Y, P), 1.056695220233),
    "CategoricalCrossEntropy": (
        {"eps": 0.1, "label_smoothing": 0.2, **CLASSES},
        (LABELS, P),
        0.8481544240418,
    ),
    "Distillation": ({"temperature": 2.0, "divergence": "js", "axis": 0}, (Y, P), 0.03737475847578),
    "CoxNLL": ({"ties": "breslow"}, (TIMES, P[:, 0]), 0.6444208443329),
    "CTC": ({"blank": 1}, ([[0]], P[None]), 0.2903843687465),
    "CosineDistance": ({"axis": 0}, (Y, P), 0.4137737696153),
    "EnsembleCRPS": ({"fair": True, "axis": 0}, (Y[0], P), 0.4),
    "Entropy": ({"axis": 0}, (P,), 0.741195606205),
    "AFTNLL": ({"distribution": "extreme", "scale": 0.5}, (BOUNDS, P[:, 0]), 0.9924464785373),
    "Expectile": ({"expectile": 0.9}, (Y, P / 2), 0.2842708333333),
    "NegativeBinomialNLL": ({"size": 2.0}, (Y, P), 1.292606130344),
    "StudentTNLL": ({"df": None}, (LABELS, P[:, [0, 1, 0]]), 1.792759182462),
    "Huber": ({"delta": 0.5}, (Y, P), 0.1583333333333),
    "InfoNCE": ({"temperature": 0.5, "symmetric": True}, (Y, P), 1.259051414174),
    "KLDivergence": ({"axis": 0}, (Y, P), 1.931616420629),
    "PairwiseLogistic": ({"ndcg": True}, (Y, P), 0.2893889639830),
    "MulticlassHinge": ({"axis": 0, "ignore_index": -1}, ([1, -1], P), 1.3),
    "Pinball": ({"quantile": 0.9}, (Y, P / 2), 0.3625),
    "PseudoHuber": ({"delta": 0.5}, (Y, P), 0.1328255234845),
    "SigmoidCrossEntropy": (
        {"pos_weight": [2.0, 5.0], "label_smoothing": 0.2},
        (Y, P),
        1.244454080972,
    ),
    "SigmoidDice": (OVERLAP, (Y, P), 0.2577118269087),
    "SigmoidFocal": ({"gamma": 1.5, "alpha": 0.25}, (Y, P), 0.2136447887616),
    "SoftmaxCrossEntropy": (
        {"z_loss": 0.1, "label_smoothing": 0.2, **CLASSES},
        (LABELS, P),
        0.8214387789877,
    ),
    "SoftmaxEntropy": ({"axis": 0}, (P,), 1.064244880881),
    "SoftmaxDice": (OVERLAP | {"ignore_index": 1}, (LABELS, P), 0.2970695269363),
    "SoftmaxFocal": ({"gamma": 1.5, **CLASSES}, (LABELS, P), 0.2832840655939),
    "SoftmaxKLDivergence": ({"axis": 0}, (Y, P), 1.71689920549),
    "Triplet": ({"margin": 2.0}, (Y, P, -P), 1.180654083885),
    "TweedieNLL": ({"power": 1.2}, (Y, P), 4.20406767402),
}


@pytest.mark.parametrize(
    ("file", "options", "arrays", "value"),
    [pytest.param(name, {}, *case, id=name) for name, case in DEFAULTS.items()]
    + [pytest.param(f"{name}-options", *case, id=f"{name}-") for name, case in OPTIONS.items()],
)
def test_a_stored_loss_opens(file, options, arrays, value):
    fresh = getattr(fastloss, file.partition("-")[0])(**options)
    loss = opened(f"losses/{file}", lambda: fresh)
    assert loss == fresh
    assert loss(*arrays) == pytest.approx(value, rel=1e-11)


def test_every_loss_and_option_has_a_file():
    for name in fastloss.__all__:
        cls = getattr(fastloss, name)
        if isinstance(cls, type) and issubclass(cls, BaseLoss) and cls is not fastloss.Loss:
            assert name in DEFAULTS
            assert set(cls._parameter_names) == set(OPTIONS.get(name, [()])[0])


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol(protocol):
    loss = fastloss.SoftmaxFocal(**CLASSES)
    data = pickle.dumps(loss, protocol)
    assert not private_names(data)
    assert pickle.loads(data) == loss


def test_a_private_name_is_noticed():
    assert private_names(pickle.dumps(fastloss.MSE().spec))


def test_a_later_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(stored, "FORMAT", stored.FORMAT + 1)
        data = pickle.dumps(fastloss.Huber())
    with pytest.raises(ValueError, match=r"Huber is stored in format \d.*upgrade fastloss"):
        pickle.loads(data)


def test_array_parameters_compare_hash_and_print():
    def make(self, *, table):
        self._define(fastloss.MSE()._kernel, table=np.array(table, float))

    cls = type("Made", (fastloss.Loss,), {"_parameter_names": ("table",), "__init__": make})
    row, column = cls(table=[[0, 2]]), cls(table=[[0], [2]])
    assert len({row, cls(table=[[-0.0, 2]]), column, cls(table=[0, 2]), cls(table=[[0, 3]])}) == 4
    assert repr(column) == "Made(table=((0.0,), (2.0,)))"
    assert repr(cls(table=np.ones((50, 9)))) == "Made(table=<array of shape (50, 9)>)"
    assert copy.deepcopy(column) == column
