"""Experiments: one module each, with a `Config` dataclass and `run(config) -> Result`."""
