"""The coefficients in fastloss/_kernels/math are those that tools/fit_coefficients.py fits."""

import re
import runpy

import numpy as np
import pytest
from ulps import MATH

script = runpy.run_path(str(MATH.parents[2] / "tools/fit_coefficients.py"))


def test_the_generated_file_is_current():
    current = script["GENERATED"].read_text() == script["generated_text"]()
    assert current, "run `python tools/fit_coefficients.py`"


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize(
    ("file", "fit"),
    [
        pytest.param(file, fit, id=fit.name)
        for file, fits in script["BY_HAND"].items()
        for fit in fits
    ],
)
def test_the_series_laid_out_by_hand_are_minimax(file, fit, precision):
    body = re.search(
        rf" {fit.name}\(.*?is f32:(.*?)else:(.*?)(\n\n|\Z)", (MATH / file).read_text(), re.DOTALL
    )
    written = np.array(
        re.findall(r"\d\.\d+(?:e-\d+)?", body[1 if precision == "f32" else 2]), float
    )
    best = script["solve"](fit, precision)
    # The source has them in the order of evaluation, so each fitted one finds its own.
    in_order = [written[np.argmin(abs(written - c))] for c in best.numerator]
    assert sorted(in_order) == sorted(written)
    np.testing.assert_allclose(in_order, best.numerator, rtol=1e-3)
    error = abs(script["weighted_error"](fit, in_order, [1])).max() / script["EPS"][precision]
    assert error < min(0.06, best.error + 0.03)  # Rounding them to float64 takes up to that.
