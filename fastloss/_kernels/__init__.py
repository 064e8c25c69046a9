"""The compiled layer: see docs/architecture.md."""
