"""Linear models fused with their loss."""
