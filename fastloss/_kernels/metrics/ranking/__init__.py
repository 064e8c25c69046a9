"""Scores of an order: ROC and precision-recall, queries, concordance."""
