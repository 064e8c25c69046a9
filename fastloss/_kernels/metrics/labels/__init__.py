"""Encodes and counts predicted labels."""
