"""The table's rows for losses with columns, members, sequences, or samples that are compared.

Their errors are measured against the largest entry of a result, on ordinary inputs. A definition
here takes all the samples at once, as nested lists, and gives their sum. Those of the predicted
distributions are in `forecasts.py`, which holds each sample to its own bound over the whole range.
"""

from functools import partial
from itertools import groupby, product

import numpy as np
from draws import ORDINARY
from forecasts import FORECASTS
from table import NAN, NOT_A_SIZE, Loss, bad, each

FRAMES = 5


def multiclass_hinge(m, labels, scores):
    pairs = zip(map(int, labels), scores, strict=True)
    return sum(m.ramp(1 + max(z[:y] + z[y + 1 :]) - z[y]) for y, z in pairs)


def ensemble_crps(m, observed, ensembles, fair=False):
    return sum(
        sum(abs(a - y) for a in x) / len(x)
        - sum(abs(a - b) for a, b in product(x, x)) / (2 * len(x) * (len(x) - fair))
        for y, x in zip(observed, ensembles, strict=True)
    )


def dot(m, u, v):
    return sum(m.number(a) * b for a, b in zip(u, v, strict=True))


def cosine(m, u, v):
    return dot(m, u, v) / (dot(m, u, u) * dot(m, v, v)) ** 0.5


def cosine_distance(m, targets, vectors):
    return sum(1 - cosine(m, u, v) for u, v in zip(targets, vectors, strict=True))


def triplet(m, *tables, margin=1.0):
    def distance(u, v):
        return sum((a - b) ** 2 for a, b in zip(u, v, strict=True)) ** 0.5

    triplets = zip(*tables, strict=True)
    return sum(m.ramp(distance(a, p) - distance(a, n) + margin) for a, p, n in triplets)


def info_nce(m, queries, keys, temperature=0.07, symmetric=False):
    logits = [[cosine(m, query, key) / temperature for key in keys] for query in queries]
    tables = [logits, [*zip(*logits, strict=True)]][: 1 + symmetric]
    return -sum(m.log_softmax(z)[i] for t in tables for i, z in enumerate(t)) / len(tables)


def ctc(m, transcripts, sequences):
    total = 0
    for labels, frames in zip(transcripts, sequences, strict=True):
        log_p, chance = [m.log_softmax(z) for z in frames], 0
        for path in product({0, *labels}, repeat=len(frames)):
            if [label for label, _ in groupby(path) if label] == labels:
                chance += m.exp(sum(z[label] for z, label in zip(log_p, path, strict=True)))
        total -= m.log(chance)
    return total


def cox(m, truth, scores, ties="efron"):
    rows = [([-1, *y][-3:], z) for y, z in zip(truth, scores, strict=True)]
    total = 0
    for time in {stop for (_, stop, event), _ in rows if event}:
        at_risk = sum(m.exp(z) for (start, stop, _), z in rows if start < time <= stop)
        dying = [z for (_, stop, event), z in rows if event and stop == time]
        share = sum(map(m.exp, dying)) / len(dying) * (ties == "efron")
        total += sum(m.log(at_risk - share * k) - z for k, z in enumerate(dying))
    return total


def listwise_softmax(m, relevances, lists):
    return -sum(dot(m, y, m.log_softmax(z)) for y, z in zip(relevances, lists, strict=True))


def pairwise_logistic(m, relevances, lists, ndcg=False):
    def discount(rank):
        return m.log(m.number(2)) / m.log(m.number(rank + 2))

    total = 0
    for y, z in zip(relevances, lists, strict=True):
        gains = [2**relevance - 1 for relevance in y]
        ideal = dot(m, sorted(gains, reverse=True), [*map(discount, range(len(y)))])
        discounts = [discount(sum(other > own for other in z)) for own in z]
        for i, j in product(range(len(y)), repeat=2):
            if y[i] > y[j]:
                swap = abs(discounts[i] - discounts[j]) * (gains[i] - gains[j]) / ideal
                total += m.log(1 + m.exp(z[j] - z[i])) * (swap if ndcg else 1)
    return total


def dice(m, truth, p, alpha=0.5, beta=0.5, smooth=0.0):
    scores = []
    for y, column in zip(zip(*truth, strict=True), zip(*p, strict=True), strict=True):
        hits = dot(m, y, column)
        misses = (sum(column) - hits) * alpha + (sum(map(m.number, y)) - hits) * beta
        scores.append((hits + smooth) / (hits + misses + smooth))
    return 1 - sum(scores) / len(scores)


def softmax_dice(m, labels, logits, **options):
    one_hot = [[int(k == y) for k in range(len(logits[0]))] for y in labels]
    return dice(m, one_hot, [[*map(m.exp, m.log_softmax(z))] for z in logits], **options)


def sigmoid_dice(m, truth, logits, **options):
    return dice(m, truth, [[1 / (1 + m.exp(-x)) for x in z] for z in logits], **options)


def vectors(count):
    return lambda rng, shape, reach: tuple(rng.normal(size=(count, *shape)))


def labelled(rng, shape, reach):
    return rng.integers(0, shape[-1], shape[0]), rng.normal(size=shape)


def graded(rng, shape, reach, grades=4):
    return rng.integers(0, grades, shape).astype(float), rng.normal(size=shape)


def members(rng, shape, reach):
    return rng.normal(size=shape[0]), rng.normal(size=shape)


def transcripts(rng, shape, reach):
    n, classes = shape
    return rng.integers(1, classes, (n, 2)), rng.normal(size=(n, FRAMES, classes))


def lifetimes(rng, shape, reach, late=False):
    stop = rng.integers(1, 3 + shape[0] // 3, shape) * 1.0
    columns = np.floor(stop * rng.random(shape)), stop, rng.random(shape) < 0.7
    return np.column_stack(columns[not late :]), rng.normal(size=shape)


def _of_forecast(row, rng, shape, reach):
    return row.columns(*row.inputs(rng, shape[0], ORDINARY))


def _forecasts():
    for (name, class_name), rows in groupby(FORECASTS, lambda row: (row.name, row.class_name)):
        yield _row(name, class_name, None, [(partial(_of_forecast, r), r.options) for r in rows])


def _row(*facts, bound=16, **more):
    return Loss(*facts, structured=True, bound=bound, **more)


def _row_of_vectors(*facts, **more):
    return _row(*facts, rows=True, fewest_classes=2, **more)


TVERSKY = {"alpha": 0.3, "beta": 0.9, "smooth": 0.5}
BAD_AXIS = bad(axis=(2, -3))
BAD_DICE = BAD_AXIS + bad(alpha=NOT_A_SIZE, beta=NOT_A_SIZE, smooth=NOT_A_SIZE)

STRUCTURED = [
    *_forecasts(),
    _row_of_vectors(
        "multiclass_hinge",
        "MulticlassHinge",
        multiclass_hinge,
        each(labelled),
        bad_options=BAD_AXIS,
    ),
    _row_of_vectors(
        "ensemble_crps",
        "EnsembleCRPS",
        ensemble_crps,
        each(members, {}, {"fair": True}),
        bad_options=BAD_AXIS,
    ),
    _row_of_vectors(
        "cosine_distance", "CosineDistance", cosine_distance, each(vectors(2)), bad_options=BAD_AXIS
    ),
    _row_of_vectors(
        "triplet",
        "Triplet",
        triplet,
        each(vectors(3), {}, {"margin": 0.3}),
        has_truth=False,
        bad_options=bad(margin=(-1.0, NAN)),
    ),
    _row_of_vectors(
        "info_nce",
        "InfoNCE",
        info_nce,
        each(vectors(2), {"temperature": 0.5}, {"temperature": 1.0, "symmetric": True}),
        has_truth=False,
        compares=True,
        bad_options=bad(temperature=(0.0, *NOT_A_SIZE)),
    ),
    _row_of_vectors("ctc", "CTC", ctc, each(transcripts), bad_options=bad(blank=(0.5, 5))),
    _row(
        "cox_nll",
        "CoxNLL",
        cox,
        each(lifetimes, {}, {"ties": "breslow"}) + each(partial(lifetimes, late=True)),
        compares=True,
        bad_options=bad(ties=("exact", None)),
    ),
    # Each line of a matrix is a group, and so a sample.
    _row_of_vectors("listwise_softmax", "ListwiseSoftmax", listwise_softmax, each(graded)),
    _row_of_vectors(
        "pairwise_logistic", "PairwiseLogistic", pairwise_logistic, each(graded, {}, {"ndcg": True})
    ),
    _row_of_vectors(
        "softmax_dice",
        "SoftmaxDice",
        softmax_dice,
        each(labelled, {}, TVERSKY),
        compares=True,
        bad_options=BAD_DICE,
    ),
    _row_of_vectors(
        "sigmoid_dice",
        "SigmoidDice",
        sigmoid_dice,
        each(partial(graded, grades=2), {}, TVERSKY),
        compares=True,
        bad_options=BAD_DICE,
    ),
]
