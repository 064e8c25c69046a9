"""The formulas of the losses in distributions.py, as `define` traces them."""
