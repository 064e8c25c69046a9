"""From NumPy arrays to blocks on threads, and back."""
