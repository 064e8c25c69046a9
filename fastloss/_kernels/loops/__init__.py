"""The loops that run a formula over a block."""
