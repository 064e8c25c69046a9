"""Least squares three ways on the diabetes data, and two losses that resist outliers.

Writes diabetes.png to the current folder. Needs scikit-learn and Matplotlib.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

import fastloss

X, y = load_diabetes(return_X_y=True)
X, y = X / X.std(0), y / y.std()
with_ones = np.column_stack([X, np.ones(len(X))])


def gradient_descent() -> np.ndarray:
    objective = fastloss.LinearObjective(fastloss.MSE(), X, y)
    w = objective.x0
    for _ in range(6000):
        w -= 0.2 * objective(w)[1]
    return np.append(*objective.unpack(w))


def maximum_likelihood() -> tuple[np.ndarray, float]:
    """The coefficients and the variance of y ~ Normal(X @ coef + intercept, variance)."""

    def objective(p: np.ndarray) -> tuple[float, np.ndarray]:
        value, (by_mean, by_log_var) = fastloss.gaussian_nll(
            y, with_ones @ p[:-1], p[-1], return_grad=True
        )
        return value, np.append(with_ones.T @ by_mean, by_log_var)

    p = minimize(objective, np.zeros(X.shape[1] + 2), jac=True, tol=1e-9).x
    return p[:-1], np.exp(p[-1])


def fitted(loss: fastloss.Loss, targets: np.ndarray) -> np.ndarray:
    objective = fastloss.LinearObjective(loss, X, targets)
    return objective.predict(objective.solve().x, X)


def main() -> tuple[dict[str, float], dict[str, float]]:
    closed_form = np.linalg.lstsq(with_ones, y)[0]
    likeliest, variance = maximum_likelihood()
    gaps = {
        "gradient descent": np.abs(gradient_descent() - closed_form).max(),
        "Gaussian likelihood": np.abs(likeliest - closed_form).max(),
        "its variance and the MSE": abs(variance - fastloss.mse(y, with_ones @ closed_form)),
    }
    print("Largest difference from the closed form")
    for name, gap in gaps.items():
        print(f"  {name:25} {gap:.0e}")

    outlier = np.random.default_rng(0).random(len(y)) < 0.05
    losses = {"MSE": fastloss.MSE(), "Huber": fastloss.Huber(), "MAE": fastloss.MAE()}
    figure, errors = Figure((10, 3.6), layout="constrained"), {}
    print(f"RMSE on the clean targets, after adding 20 to {outlier.sum()} of the training ones")
    for axes, (name, loss) in zip(figure.subplots(1, 3, sharey=True), losses.items(), strict=True):
        predicted = fitted(loss, y + 20 * outlier)
        errors[name] = fastloss.rmse(y, predicted)
        print(f"  {name:25} {errors[name]:.2f}")
        axes.scatter(fitted(loss, y), predicted, s=6)
        axes.axline((1, 1), slope=1, color="grey")
        axes.set(title=name, xlabel="prediction without outliers")
    figure.supylabel("prediction with outliers", size="medium")
    figure.savefig("diabetes.png")
    return gaps, errors


if __name__ == "__main__":
    main()
