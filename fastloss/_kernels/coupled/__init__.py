"""Kernels of the losses in which rows are compared with each other."""
