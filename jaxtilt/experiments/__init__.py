"""Experiments: one module each, with a `Config` dataclass and `run(config) -> Result`.

The subpackages are their parts: `common` has the settings that they share and what those load or
train, `measures` what they compute, and `figures` how they show it.
"""
