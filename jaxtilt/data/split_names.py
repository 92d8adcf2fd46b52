"""What people call their splits, in array keys, folder names and TFDS."""

from collections.abc import Iterable

TRAINING = ("train", "training")
# A validation split serves as the test split only if there is no labelled test split.
TESTING = ("test", "testing", "val", "valid", "validation", "eval")


def pick(names: Iterable[str], spellings: Iterable[str]) -> str | None:
    """The one of `names` that matches the earliest of `spellings`, in any case."""
    by_spelling = {name.lower(): name for name in names}
    return next((by_spelling[word] for word in spellings if word in by_spelling), None)
