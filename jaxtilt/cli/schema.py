"""Builds an experiment's `Config` dataclass from composed settings, refusing what does not fit.

OmegaConf's structured configs cannot do this job: they reject frozen dataclasses, `Literal`, and
one number where a list may stand.
"""

import contextlib
import dataclasses
import difflib
import math
import types
import typing
from typing import Any, Literal

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
# A dataclass with a field of this name stands for a call, and takes its other keys as `keywords`.
TARGET = "_target_"


def build(schema: Any, value: object, key: str = "") -> Any:
    """Converts `value` to the type `schema`. `key` is its dotted name, for messages."""
    origin, arguments = typing.get_origin(schema), typing.get_args(schema)
    if schema is Any:
        return value
    if dataclasses.is_dataclass(schema):
        return _build_dataclass(schema, value, key)
    if origin in (types.UnionType, typing.Union):
        return _build_union(arguments, value, key)
    if origin is Literal:
        if value not in arguments:
            choices = ", ".join(map(str, arguments))
            raise ValueError(f"{key} must be one of {choices}; got {value!r}.")
        return value
    if origin in (tuple, list):
        items = value if isinstance(value, list) else [value]
        return origin(build(arguments[0], item, key) for item in items)
    if origin is dict:
        items_by_name = _mapping(value, key).items()
        return {name: build(arguments[1], item, f"{key}.{name}") for name, item in items_by_name}
    return _build_scalar(schema, value, key)


def settings(config: Any) -> dict[str, object]:
    """A `Config` as the nested settings that `build` would make it from."""

    def group(fields: list[tuple[str, Any]]) -> dict[str, object]:
        values = dict(fields)
        return {TARGET: values[TARGET], **values["keywords"]} if TARGET in values else values

    return dataclasses.asdict(config, dict_factory=group)


def _is_call(schema: object) -> bool:
    return TARGET in getattr(schema, "__dataclass_fields__", ())


def _mapping(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{key} is a group of settings ({key}.NAME=VALUE); got {value!r}.")
    return value


def _build_dataclass(schema: Any, value: object, key: str) -> object:
    values, prefix = _mapping(value, key), f"{key}." if key else ""
    if _is_call(schema) and TARGET in values:
        keywords = {name: item for name, item in values.items() if name != TARGET}
        values = {TARGET: values[TARGET], "keywords": keywords}
    fields = {field.name: field for field in dataclasses.fields(schema)}
    for name in values:
        if name not in fields:
            close = difflib.get_close_matches(str(name), fields, n=1)
            hint = f" Did you mean {prefix}{close[0]}?" if close else ""
            known = ", ".join(prefix + field for field in fields)
            raise ValueError(f"Unknown setting {prefix}{name}.{hint} The settings here: {known}.")
    for name, field in fields.items():
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and name not in values:
            raise ValueError(f"{prefix}{name} has no default: set it.")
    hints = typing.get_type_hints(schema)
    return schema(**{name: build(hints[name], values[name], prefix + name) for name in values})


def _build_union(members: tuple[type, ...], value: object, key: str) -> object:
    if value is None and type(None) in members:
        return None
    if type(value) in members:
        return build(type(value), value, key)
    if isinstance(value, dict) and TARGET in value:
        return build(next(filter(_is_call, members), members[0]), value, key)
    return build(members[0], value, key)


def _build_scalar(schema: type, value: object, key: str) -> object:
    if type(value) is str and schema in (int, float):
        with contextlib.suppress(ValueError):  # People quote 1e-4, which some YAML readers need.
            value = float(value)
    if type(value) is float and math.isnan(value):
        raise ValueError(f"{key} must be {_KINDS[schema]}; got NaN.")
    if type(value) is schema:
        return value
    if type(value) is int and schema in (float, str):
        return schema(value)
    if type(value) is float and schema is int and value.is_integer():
        return int(value)
    raise ValueError(f"{key} must be {_KINDS[schema]}; got {value!r}.")
