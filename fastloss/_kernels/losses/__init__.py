"""Each family's formulas, and the table that lists them."""
