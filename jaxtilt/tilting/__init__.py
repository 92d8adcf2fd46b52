"""Making a model fragile along low-variance directions."""
