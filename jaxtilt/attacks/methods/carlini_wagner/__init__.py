"""Carlini and Wagner's three attacks."""
