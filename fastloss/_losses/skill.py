"""The `score` of a regressor that predicts several quantiles."""

from typing import Any

import numpy as np


def skill_score(loss: Any, y: Any, pred: Any, sample_weight: Any) -> float:
    """D²: the share of the best constant's loss that `pred` saves. Exact predictions score 1."""
    best = np.broadcast_to(loss.best_constant(y, sample_weight=sample_weight), pred.shape)
    own, constant = (float(loss(y, p, sample_weight=sample_weight)) for p in (pred, best))
    return 1 - own / constant if constant else float(own == 0)
