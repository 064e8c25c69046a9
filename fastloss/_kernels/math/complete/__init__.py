"""Functions that give NumPy's or SciPy's result for every input, on f32, f64 and `wide`.

Errors are relative, in eps, unless a function says otherwise; a subnormal result errs by that
many of its steps. On `wide` the range is that of `extended`, and the error at most that of f64.
A branch on `any_lane` only skips work, so a lane's result never depends on its neighbours.
All are force-inlined and some are large: call each from few places.
"""
