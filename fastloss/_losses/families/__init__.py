"""The losses of independent samples, a file for each family."""
