"""The flags that put a Flax module in training or in evaluation mode, and how to set them."""

import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flax import linen as nn

# A flag's name is one of these, in any case and with any underscores, and perhaps with ``is`` or
# ``in`` before it and ``mode``, ``phase`` or ``flag`` after it.
TRUE_IN_TRAINING = ("train", "training", "updatestats", "updatebatchstats", "enabledropout")
TRUE_IN_EVALUATION = (
    *("deterministic", "det", "userunningaverage", "userunningavg", "userunningstats"),
    *("eval", "evaluate", "evaluating", "evaluation", "infer", "inference", "test", "testing"),
)


def flag_value(name: str, train: bool) -> bool | None:
    """What a flag of this name is in this mode, or None if it is not a flag's name.

    >>> [flag_value(name, train=True) for name in ("isTraining", "test_mode", "trainable")]
    [True, False, None]
    """
    for words, value in ((TRUE_IN_TRAINING, train), (TRUE_IN_EVALUATION, not train)):
        pattern = f"(is|in)?({'|'.join(words)})(mode|phase|flag)?"
        if re.fullmatch(pattern, name.lower().replace("_", "")):
            return value
    return None


def mode_options(model: object, train: bool = False) -> dict[str, bool]:
    """The keywords that put a module's call in this mode.

    Flax takes a flag as an attribute or as a keyword that defaults to None, but not as both.
    """
    options = {}
    for name, parameter in _keywords(model).items():
        value, default = flag_value(name, train), parameter.default
        if value is None or (default is None and isinstance(getattr(model, name, None), bool)):
            continue
        if default is parameter.empty or default in (None, False, True):
            options[name] = value
    return options


def mode_attributes(
    holder: object, attributes: Mapping[str, object], train: bool
) -> dict[str, bool]:
    """The flags among the `attributes` of a module or of its config, as they are in this mode."""
    keywords = _keywords(holder)
    return {
        name: value
        for name, old in attributes.items()
        if isinstance(old, bool) or (old is None and name not in keywords)
        if (value := flag_value(name, train)) is not None
    }


@contextmanager
def in_mode(model: nn.Module, train: bool) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
    """A Linen model in this mode, and the keywords for its ``init`` or ``apply`` in this context.

    A module with flags of its own passes them on as it sees fit. In one without, such as a
    ``Sequential`` or a wrapper that takes ``**kwargs``, each submodule's flags are filled in.
    """
    within_flagged = False

    def fill_in(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        nonlocal within_flagged
        module = context.module
        if within_flagged or context.method_name != "__call__" or not _has_flags(module):
            return call(*arguments, **keywords)
        given = inspect.signature(module.__call__).bind_partial(*arguments, **keywords).arguments
        flags = {name: on for name, on in mode_options(module, train).items() if name not in given}
        within_flagged = True
        try:
            return call(*arguments, **keywords, **flags)
        finally:
            within_flagged = False

    with nn.intercept_methods(fill_in):
        yield _with_flags(model, train, {}), mode_options(model, train)


def unknown_switches(model: nn.Module) -> list[str]:
    """In a model with no known flag, the keywords and Boolean attributes that may set its mode."""
    if _has_flags(model):
        return []
    switches = [name for name, value in _fields(model).items() if isinstance(value, bool)]
    return list(_keywords(model))[1:] + switches


def _has_flags(model: object) -> bool:
    return bool(mode_options(model) or mode_attributes(model, _fields(model), False))


def _keywords(model: object) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.__call__).parameters if callable(model) else {}


def _fields(holder: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(holder) if field.init]
    return {name: getattr(holder, name) for name in names if name not in ("parent", "name")}


def _with_flags(value: Any, train: bool, copies: dict[int, Any]) -> Any:
    """A module, config or sequence of them with its flags set. `copies` keeps shared ones shared.

    Training leaves alone what a module with flags holds, which may be frozen on purpose.
    """
    if type(value) in (list, tuple):
        parts = [_with_flags(part, train, copies) for part in value]
        same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if same else type(value)(parts)
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    if id(value) not in copies:
        old = _fields(value)
        inner = {} if train and _has_flags(value) else old
        new = {name: _with_flags(part, train, copies) for name, part in inner.items()}
        new |= mode_attributes(value, old, train)
        changes = {name: part for name, part in new.items() if part is not old[name]}
        copies[id(value)] = dataclasses.replace(value, **changes) if changes else value
    return copies[id(value)]
