"""The losses: signatures, parameters and docstrings, one family a file."""
