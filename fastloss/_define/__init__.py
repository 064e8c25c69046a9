"""Losses from a NumPy function: trace it, differentiate it, and compile it for the interpreter."""
