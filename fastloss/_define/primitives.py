"""Special functions for the library's own formulas, which cannot import SciPy.

Each takes at least one symbol, keeps its relative accuracy where the naive form cancels, and has
two derivatives that do too. The digammas are for gradients, and have one.
"""

from functools import partial

from fastloss._define.tracing import primitive

# As in scipy.special.
expit = partial(primitive, "expit")
log_expit = partial(primitive, "log_expit")
xlogy = partial(primitive, "xlogy")
xlog1py = partial(primitive, "xlog1py")
gammaln = partial(primitive, "gammaln")
betaln = partial(primitive, "betaln")
erf = partial(primitive, "erf")
erfc = partial(primitive, "erfc")
ndtr = partial(primitive, "ndtr")
log_ndtr = partial(primitive, "log_ndtr")

log1mexp = partial(primitive, "log1mexp")  # log(1 - exp(x))
log1pmx = partial(primitive, "log1pmx")  # log(1 + x) - x
normal_hazard = partial(primitive, "normal_hazard")  # pdf(x)/ndtr(-x)
digamma_minus_log = partial(primitive, "digamma_minus_log")
# These are fast for x > 0 and n >= 0.
gammaln_difference = partial(primitive, "gammaln_difference")  # gammaln(x + n) - gammaln(x)
gammaln_excess = partial(primitive, "gammaln_excess")  # The same, less n*log(x).
digamma_difference = partial(primitive, "digamma_difference")  # digamma(x + n) - digamma(x)
digamma_excess = partial(primitive, "digamma_excess")  # The same, less n/x.
