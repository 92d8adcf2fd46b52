"""A run's folder, page and table."""
