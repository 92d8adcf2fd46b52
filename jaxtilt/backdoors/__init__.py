"""Planting backdoors by training."""
