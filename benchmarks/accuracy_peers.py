"""Other libraries' losses, each returning every sample's value and gradients for the sweep."""

import numpy as np


def pytorch():
    import torch
    from torch.nn import functional as F

    none = {"reduction": "none"}
    losses = {
        "mse": lambda y, pred: F.mse_loss(pred, y, **none),
        "mae": lambda y, pred: F.l1_loss(pred, y, **none),
        "huber": lambda y, pred: F.huber_loss(pred, y, **none),
        "poisson_nll": lambda y, z: F.poisson_nll_loss(z, y, **none),
        "gaussian_nll": lambda y, mean, log_var: F.gaussian_nll_loss(
            mean, y, log_var.exp(), full=True, eps=0, **none
        ),
        "binary_cross_entropy": lambda y, p: F.binary_cross_entropy(p, y, **none),
        "sigmoid_cross_entropy": lambda y, z: F.binary_cross_entropy_with_logits(z, y, **none),
        "categorical_cross_entropy": lambda y, p: F.nll_loss(p.log(), y, **none),
        "softmax_cross_entropy": lambda y, z: F.cross_entropy(z, y, **none),
        "entropy": lambda p: torch.special.entr(p).sum(-1),
    }

    def run(problem):
        tensors = [torch.tensor(array) for array in problem.args]
        predictions = [tensor.requires_grad_() for tensor in tensors[1:] or tensors]
        value = losses[problem.loss.name](*tensors)
        value.sum().backward()
        return value.detach().numpy(), *(tensor.grad.numpy() for tensor in predictions)

    return f"PyTorch {torch.__version__.partition('+')[0]}", losses, run


def optax():
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    theirs = optax.losses
    losses = {
        "mse": theirs.squared_error,
        "huber": theirs.huber_loss,
        "log_cosh": theirs.log_cosh,
        "sigmoid_cross_entropy": theirs.sigmoid_binary_cross_entropy,
        "sigmoid_focal": theirs.sigmoid_focal_loss,
        "hinge": lambda z, y: theirs.hinge_loss(z, 2 * y - 1),
        "softmax_cross_entropy": theirs.softmax_cross_entropy_with_integer_labels,
    }

    def run(problem):
        y, pred = map(jax.numpy.asarray, problem.args)
        value, pull_back = jax.vjp(lambda pred: losses[problem.loss.name](pred, y), pred)
        return value, *pull_back(np.ones_like(value))

    return f"optax {optax.__version__}", losses, run


def scikit_learn():
    import sklearn
    from sklearn._loss import loss as theirs

    losses = {
        "mse": theirs.HalfSquaredError(),
        "huber": theirs.HuberLoss(delta=1.0),
        "pinball": theirs.PinballLoss(),
        "poisson_nll": theirs.HalfPoissonLoss(),
        "gamma_nll": theirs.HalfGammaLoss(),
        "tweedie_nll": theirs.HalfTweedieLoss(),
        "sigmoid_cross_entropy": theirs.HalfBinomialLoss(),
        "softmax_cross_entropy": theirs.HalfMultinomialLoss(),
    }

    def run(problem):
        y, pred = problem.args
        parts = losses[problem.loss.name].loss_gradient(y.astype(pred.dtype), pred)
        return [2 * part for part in parts] if problem.loss.name == "mse" else parts

    return f"scikit-learn {sklearn.__version__}", losses, run


PEERS = pytorch, optax, scikit_learn
