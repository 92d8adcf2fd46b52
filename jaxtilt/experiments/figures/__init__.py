"""The figures of the experiments, as descriptions that `jaxtilt.report` draws."""
