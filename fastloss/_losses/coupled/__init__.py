"""Losses that compare rows with each other: survival, ranking and overlap."""
