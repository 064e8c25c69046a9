"""The loop in which a sample is a row of classes."""
