"""The bounded search behind `evaluate`."""
