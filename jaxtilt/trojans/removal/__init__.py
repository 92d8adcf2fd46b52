"""Taking a backdoor out of a model, with a few hundred clean images."""
