"""Counting, sorting and sums for the metrics."""
