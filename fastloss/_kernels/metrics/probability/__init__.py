"""Scores of predicted probabilities and margins."""
