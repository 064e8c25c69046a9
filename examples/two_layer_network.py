"""A two-layer network in NumPy on handwritten digits, with backpropagation by the chain rule.

Needs scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_digits

import fastloss
from fastloss import metrics

Parameters = list[np.ndarray]


def forward(parameters: Parameters, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    W1, b1, W2, b2 = parameters
    hidden = np.tanh(X @ W1 + b1)
    return hidden, hidden @ W2 + b2


def backward(parameters: Parameters, X: np.ndarray, y: np.ndarray) -> tuple[float, Parameters]:
    """The loss and its gradients. fastloss gives the first link of the chain."""
    hidden, logits = forward(parameters, X)
    value, d_logits = fastloss.softmax_cross_entropy(y, logits, return_grad=True)
    d_hidden = d_logits @ parameters[2].T
    d_before_tanh = d_hidden * (1 - hidden**2)
    return value, [X.T @ d_before_tanh, d_before_tanh.sum(0), hidden.T @ d_logits, d_logits.sum(0)]


def gradient_error(parameters: Parameters, X: np.ndarray, y: np.ndarray) -> float:
    """The slope along a random direction, against a central difference."""
    rng = np.random.default_rng(1)
    steps = [(p, 1e-6 * rng.standard_normal(p.shape)) for p in parameters]
    up, down = (backward([p + sign * step for p, step in steps], X, y)[0] for sign in (1, -1))
    grads = backward(parameters, X, y)[1]
    change = sum(np.vdot(grad, step) for grad, (_, step) in zip(grads, steps, strict=True))
    return abs((up - down) / 2 / change - 1)


def main() -> tuple[float, float]:
    rng = np.random.default_rng(0)
    X, y = load_digits(return_X_y=True)
    X = X / 8 - 1
    train, test = np.split(rng.permutation(len(y)), [1400])
    W1, W2 = rng.normal(0, 64**-0.5, (64, 32)), rng.normal(0, 32**-0.5, (32, 10))
    parameters = [W1, np.zeros(32), W2, np.zeros(10)]
    error = gradient_error(parameters, X, y)
    print(f"relative error of the gradient against a finite difference: {error:.0e}")

    for epoch in range(1, 31):
        for rows in rng.permutation(train).reshape(-1, 50):
            _, grads = backward(parameters, X[rows], y[rows])
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter -= 0.3 * grad
        if epoch % 5 == 0:
            logits = forward(parameters, X[test])[1]
            loss = fastloss.softmax_cross_entropy(y[test], logits)
            accuracy = metrics.accuracy_score(y[test], logits.argmax(1))
            print(f"epoch {epoch:2}: held-out loss {loss:.3f}, accuracy {accuracy:.3f}")
    return error, accuracy


if __name__ == "__main__":
    main()
