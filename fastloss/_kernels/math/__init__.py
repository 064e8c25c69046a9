"""Functions of one register, each with its range and its relative error in eps.

The files here serve compiled formulas, and save time by covering only part of a function's range.
Outside it they give NaN or an infinity, never a finite wrong number, unless they say "unchecked".
The loops see that in their sums and redo the block on wider lanes, hence `_or_redo`; on `wide`
every range is complete. A name in `_unit` takes arguments in [0, 1].

`complete/` has the functions that are right for every input, on every register type.

The polynomials are minimax fits, from tools/fit_coefficients.py.
"""
