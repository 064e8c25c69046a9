"""fastloss timed against its peers. Start with ``python -m benchmarks --help``."""
