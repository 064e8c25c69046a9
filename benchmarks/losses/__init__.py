"""The inputs of the loss benchmarks, and the same losses in the peer libraries."""
