"""Which output of a finished model stands for each class of a data set."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from jaxtilt.data.dataset import listed, numbers, spelling
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.public.sources import SOURCES

_IMAGENET_CLASSES = 1000


class Match(NamedTuple):
    """A data set's classes among a model's.

    Attributes:
        labels: The model's label for each of the data's labels that is in use.
        names: A name for each of the model's outputs.
        assumed: Whether it rests on a convention, such as alphabetical order, which the model's
            answers should bear out.
        by_number: Whether the numbers in a user's file were taken for the model's.
    """

    labels: dict[int, int]
    names: tuple[str, ...]
    assumed: bool
    by_number: bool = False


def match_classes(
    listing: Listing, model: int | Sequence[str], chosen: Sequence[int | str] | None = None
) -> Match:
    """Match classes by name or by number, or raise an error. No label is ever renumbered blindly.

    Args:
        listing: The data.
        model: The model's class names, or its number of outputs.
        chosen: The classes to keep. As many as the model has are in its order, unless their names
            say otherwise.
    """
    data = listing.given
    known = () if isinstance(model, int | np.integer) else tuple(model)
    count = len(known) or int(model)  # type: ignore[arg-type]
    if chosen is None:
        used = np.union1d(data.train.labels, data.test.labels).tolist()
    else:
        used = [data.label(entry) for entry in chosen]
        if not used or len(set(used)) < len(used):
            raise ValueError(f"Select one or more classes, each once; got {list(chosen)}.")
    names = [data.classes[label] for label in used]
    by_name = [_find(name, known) for name in names] if known else []

    def matched(labels: Sequence[int | None], assumed: bool = False) -> Match:
        given = dict(zip(labels, names, strict=True))
        outputs = known or tuple(given.get(label, str(label)) for label in range(count))
        return Match(dict(zip(used, labels, strict=True)), outputs, assumed)  # type: ignore[arg-type]

    if by_name and None not in by_name:
        return matched(by_name)
    if numbers(names) and not listing.public and not numbers(known):
        by_name = []  # The labels in a user's file are only numbers, and the model's names are not.
    agrees = all(found in (None, place) for place, found in enumerate(by_name))
    if chosen is not None and len(used) == count and agrees:
        return matched(range(count))
    if count == _IMAGENET_CLASSES and (synsets := _imagenet_labels(names)):
        return matched(synsets, assumed=True)
    if by_name:
        raise ValueError(
            f"{data.name} has the class {names[by_name.index(None)]!r}, which is not one of the "
            f"model's: {listed(known)}. Choose the model's data with data=, keep some classes with "
            "data.classes, or give the model's outputs the data's names with class_names."
        )
    if len(data.classes) == count:
        stated = listing.ordered or numbers(data.classes) == list(range(count))
        return matched(used, assumed=not stated)
    if (labels := numbers(names)) and 0 <= min(labels) <= max(labels) < count:
        return matched(labels)._replace(by_number=not listing.public)
    if listing.ordered and max(used) < count:
        return matched(used, assumed=True)
    for classes in (*(source.classes for source in SOURCES.values()), _imagenet_names()):
        if len(classes) == count and not labels:
            usual = [_find(name, classes) for name in names]
            if None not in usual:
                return matched(usual, assumed=True)
    raise ValueError(
        f"The model has {count} classes, but {data.name} has {len(names)}: {listed(names)}. Label "
        f"the images by the model's numbers, 0 to {count - 1}, or name its outputs in order with "
        "class_names."
    )


def _find(name: str, known: Sequence[str]) -> int | None:
    """The class with this name: exactly, or else in another spelling, or else as a synonym."""
    wanted = spelling(name)
    found = (
        [label for label, other in enumerate(known) if other == name]
        or [label for label, other in enumerate(known) if spelling(other) == wanted]
        or [label for label, other in enumerate(known) if wanted in _synonyms(other)]
    )
    if len(found) > 1:
        raise ValueError(
            f"{name!r} could be the model's class {' or '.join(map(str, found))}; label the images "
            "by the model's numbers."
        )
    return found[0] if found else None


@lru_cache(maxsize=2**16)
def _synonyms(name: str) -> frozenset[str]:
    """ImageNet's names are lists, as in "tench, Tinca tinca"."""
    return frozenset(map(spelling, name.split(",")))


def _imagenet_names() -> list[str]:
    """WordNet's names for the classes of ILSVRC 2012."""
    return (files("jaxtilt.data") / "imagenet_names.txt").read_text("utf-8").splitlines()


def _imagenet_labels(names: Sequence[str]) -> list[int] | None:
    """ILSVRC 2012's labels, if every name starts with one of its WordNet ids."""
    synsets = (files("jaxtilt.data") / "imagenet_synsets.txt").read_text("ascii").split()
    labels = {synset: label for label, synset in enumerate(synsets)}
    ids = [re.split("[^n0-9]", name)[0] for name in names]
    return [labels[synset] for synset in ids] if set(ids) <= set(labels) else None
