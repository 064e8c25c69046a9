"""Errors and moments of predicted numbers."""
