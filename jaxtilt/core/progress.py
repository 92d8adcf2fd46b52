"""The progress bar. It appears on stderr after a second; ``TQDM_DISABLE=1`` hides it."""

import sys

from tqdm.auto import tqdm


def progress(description: str, total: float, unit: str = "image") -> tqdm:
    """A context manager whose ``update(n)`` advances the bar. Log files get few updates."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        desc=description, total=total, unit=unit, delay=1, mininterval=interval, leave=False
    )
