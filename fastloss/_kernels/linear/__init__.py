"""Matrix products fused with a loss."""
