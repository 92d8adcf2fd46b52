"""What people call their splits, in array keys, folder names and TFDS."""

import re
from collections.abc import Iterable

TRAINING = ("train", "training")
# A validation split serves as the test split only if there is no labelled test split.
TESTING = ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "dev")
UNLABELLED = ("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled")


def pick(names: Iterable[str], spellings: Iterable[str]) -> str | None:
    """The one of `names` that matches the earliest of `spellings`, in any case."""
    by_spelling = {name.lower(): name for name in names}
    return next((by_spelling[word] for word in spellings if word in by_spelling), None)


def mentions(name: str, spellings: Iterable[str]) -> bool:
    """Whether one of the words of a folder's name is among `spellings`.

    >>> [mentions(name, TRAINING) for name in ("seg_train", "TrainSet", "train2017", "trainers")]
    [True, True, True, False]
    """
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    pattern = f"({'|'.join(spellings)})(set|data|dataset|images)?"
    return any(re.fullmatch(pattern, word.lower()) for word in words)
