"""The smallest distance from scores alone."""
