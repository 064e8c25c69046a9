"""Conversion of dtypes, strides and layouts, a block at a time."""
