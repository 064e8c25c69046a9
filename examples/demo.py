"""Train a classifier in plain NumPy with fastloss as the loss, then fit a table as it comes."""

import timeit
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import fastloss
from fastloss.linear_model import LinearClassifier


def numpy_loss(y: np.ndarray, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """The same loss and gradient by hand, to time against."""
    true = np.arange(len(y)), y
    shifted = logits - logits.max(axis=1, keepdims=True)
    grad = np.exp(shifted)
    total = grad.sum(axis=1)
    value = np.mean(np.log(total) - shifted[true])
    grad /= total[:, None] * len(y)
    grad[true] -= 1 / len(y)
    return value, grad


def microseconds(call: Callable[[], object]) -> float:
    return 1e6 * min(timeit.repeat(call, number=100, repeat=10)) / 100


def fit_a_table() -> dict[str, float]:
    """Returns the objective that each estimator reaches."""
    X, y = load_breast_cancer(return_X_y=True)
    l2 = 1 / len(y)  # The same penalty as scikit-learn's C=1.
    objective = fastloss.LinearObjective(fastloss.SigmoidCrossEntropy(), X, y, l2=l2)
    models = {
        "fastloss": LinearClassifier(l2=l2),
        "scikit-learn, newton-cholesky": LogisticRegression(solver="newton-cholesky"),
        "scikit-learn, default": LogisticRegression(),
    }
    print(f"\nLogistic regression on the breast cancer table, {len(y)} x {X.shape[1]}, unscaled")
    values = {}
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = min(timeit.repeat(partial(model.fit, X, y), number=1, repeat=10))
        values[name] = objective.value(objective.pack(model.coef_[0], model.intercept_[0]))
        print(f"  {name:30} {1e3 * seconds:5.1f} ms   objective {values[name]:.10f}")
    return values


def main() -> dict[str, float]:
    fastloss.show_config()
    pixels, labels = load_digits(return_X_y=True)
    features = np.column_stack([pixels / 16, np.ones(len(pixels))]).astype(np.float32)
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 4])
    X, y = features[train], labels[train]

    print(f"\nGradient descent on {len(y):,} digits")
    weights = np.zeros((X.shape[1], 10), np.float32)
    for step in range(501):
        value, grad = fastloss.softmax_cross_entropy(y, X @ weights, return_grad=True)
        weights -= 2.0 * (X.T @ grad)
        if step % 100 == 0:
            print(f"  step {step:3}  loss {value:.4f}")
    accuracy = np.mean((features[test] @ weights).argmax(axis=1) == labels[test])
    print(f"Accuracy on {len(test)} held-out digits: {accuracy:.1%}")

    logits = X @ weights
    ours = microseconds(lambda: fastloss.softmax_cross_entropy(y, logits, return_grad=True))
    by_hand = microseconds(lambda: numpy_loss(y, logits))
    print(f"\nLoss and gradient of {len(y):,} x 10 logits")
    print(f"  fastloss  {ours:6.1f} microseconds")
    print(f"  NumPy     {by_hand:6.1f} microseconds ({by_hand / ours:.1f}x as long)")
    return fit_a_table()


if __name__ == "__main__":
    main()
