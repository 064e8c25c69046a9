"""Predicted labels: how they are counted, and the scores of those counts."""
