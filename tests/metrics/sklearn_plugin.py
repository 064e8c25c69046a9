"""A pytest plugin under which scikit-learn's own metric tests exercise `fastloss.metrics`.

Errors and warnings must have scikit-learn's types, but not its wording.
"""

import functools

import pytest
import sklearn.metrics
from sklearn.metrics import _classification

import fastloss.metrics

WORDING = "compares the text of scikit-learn's warnings"
ALIAS = "expects a deprecation warning for y_pred=, which fastloss keeps as a silent alias"
EXCLUDED = {
    "test_prf_warnings": WORDING,
    "test_recall_warnings[warn]": WORDING,
    "test_precision_warnings[warn]": WORDING,
    "test_fscore_warnings[warn]": WORDING,
    "test_classification_report_zero_division_warning[warn]": WORDING,
    "test_log_loss_y_pred_deprecation": ALIAS,
    "test_d2_log_loss_score_y_pred_deprecation": ALIAS,
}


def without_match(context_manager):
    @functools.wraps(context_manager)
    def of_type_only(*args, **kwargs):
        kwargs.pop("match", None)
        return context_manager(*args, **kwargs)

    return of_type_only


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name in set(fastloss.metrics.__all__) & set(sklearn.metrics.__all__):
        if not name.startswith("get_scorer"):
            patch.setattr(sklearn.metrics, name, getattr(fastloss.metrics, name))
    for name in ("d2_brier_score", "d2_log_loss_score"):  # The tests import these from here.
        patch.setattr(_classification, name, getattr(fastloss.metrics, name))
    patch.setattr(pytest, "raises", without_match(pytest.raises))
    patch.setattr(pytest, "warns", without_match(pytest.warns))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in EXCLUDED:
            item.add_marker(pytest.mark.xfail(reason=EXCLUDED[item.name], strict=True))
    modules = {item.module for item in items}
    for name in ("r2_score", "f1_score", "roc_auc_score"):
        bound = [getattr(module, name) for module in modules if hasattr(module, name)]
        assert all(function is getattr(fastloss.metrics, name) for function in bound)
