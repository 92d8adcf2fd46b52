"""Runs an experiment: `python scripts/run.py experiment=tilt_mlp`. The same as `jaxtilt`."""

from jaxtilt.cli import main

if __name__ == "__main__":
    main()
