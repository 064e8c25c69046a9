"""`by_group`, and the form of each metric that scores all the groups in one pass."""
