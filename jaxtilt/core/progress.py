"""The progress bar. It appears on stderr after a second; ``TQDM_DISABLE=1`` hides it."""

import sys
import warnings

from tqdm import TqdmWarning

# In a notebook without ipywidgets the bar is text, which is no cause for a warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm


def progress(description: str, total: float, unit: str = "image") -> tqdm:
    """A context manager whose ``update(n)`` advances the bar. Log files get few updates."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    interval = 0.2 if in_notebook or sys.stderr.isatty() else 10
    return tqdm(
        desc=description, total=total, unit=unit, delay=1, mininterval=interval, leave=False
    )
