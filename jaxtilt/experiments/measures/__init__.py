"""What experiments measure, as functions of a model and its images."""
