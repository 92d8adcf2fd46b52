"""The settings that experiments share, and the data, models and signals that they give."""
