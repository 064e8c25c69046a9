"""CPU detection and the thread pool."""
