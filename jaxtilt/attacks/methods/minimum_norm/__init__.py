"""The minimum-norm search behind `evaluate`."""
