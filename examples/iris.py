"""Classify irises with f(x) = Ax, trained by gradient descent and by SGD, and cross-validate.

Writes iris.png to the current folder. Needs scikit-learn and Matplotlib.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

import fastloss
from fastloss import metrics

EPOCHS, FOLDS, BATCH = 200, 5, 10
rng = np.random.default_rng(0)


def gradient_descent(objective: fastloss.LinearObjective) -> tuple[np.ndarray, list[float]]:
    w, history = objective.x0, []
    for _ in range(EPOCHS):
        value, grad = objective(w)
        history.append(value)
        w -= 0.5 * grad
    return w, history


def sgd(objective: fastloss.LinearObjective) -> tuple[np.ndarray, list[float]]:
    w, history = objective.x0, []
    for epoch in range(EPOCHS):
        history.append(objective.value(w))
        for rows in rng.permutation(objective.n_samples).reshape(-1, BATCH):
            w -= 0.5 / (1 + epoch / 20) * objective(w, rows=rows)[1]
    return w, history


def main() -> dict[str, float]:
    X, y = load_iris(return_X_y=True)
    folds = rng.permutation(len(y)) % FOLDS
    figure, f1 = Figure(layout="constrained"), {}
    axes = figure.subplots()
    for name, train, colour in (("gradient descent", gradient_descent, "C0"), ("SGD", sgd, "C1")):
        predicted = np.empty_like(y)
        for fold in range(FOLDS):
            held_out = folds == fold
            # Scaled by the training rows alone. The column of ones gives A its intercept.
            scaled = (X - X[~held_out].mean(0)) / X[~held_out].std(0)
            x = np.column_stack([scaled, np.ones(len(X))])
            objective = fastloss.LinearObjective(
                fastloss.SoftmaxCrossEntropy(),
                x[~held_out],
                y[~held_out],
                l2=1e-3,
                fit_intercept=False,
                n_classes=3,
            )
            w, history = train(objective)
            A, _ = objective.unpack(w)
            predicted[held_out] = (x[held_out] @ A.T).argmax(1)
            axes.semilogy(history, colour, linewidth=0.8, label=name if fold == 0 else None)
        f1[name] = metrics.f1_score(y, predicted, average="macro")
        print(f"{name}: macro F1 {f1[name]:.3f} over {FOLDS} folds; a row for each true species")
        print(metrics.confusion_matrix(y, predicted))
    axes.set(xlabel="pass over the data", ylabel="training objective", title="Iris, each fold")
    axes.legend()
    figure.savefig("iris.png")
    return f1


if __name__ == "__main__":
    main()
