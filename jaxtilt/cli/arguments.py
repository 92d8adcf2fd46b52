"""Turns what the user typed, and their own settings file, into Hydra overrides."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from jaxtilt.cli.catalogue import groups, options

_ASSIGNMENT = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)
_HYDRA_FLAGS_WITH_A_FILE = ("--config-name", "-cn")


def hydra_arguments(arguments: list[str]) -> list[str]:
    """Rewrites a command line for Hydra: flags first, then files' settings, then overrides."""
    flags: list[str] = []
    from_files: list[str] = []
    typed: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("~") or ("=" in argument and not argument.startswith("-")):
            typed.append(argument)
        elif argument.endswith((".yaml", ".yml")) and previous not in _HYDRA_FLAGS_WITH_A_FILE:
            from_files += _read(Path(argument))
        else:
            flags.append(argument)
    return [*map(_override, from_files + typed), *flags]


def _override(argument: str) -> str:
    """Lets any setting be assigned, in the YAML or not. The schema refuses unknown ones."""
    match = _ASSIGNMENT.fullmatch(argument)
    if match is None:
        return argument
    _, key, value = match.groups()
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        raise ValueError(f"Set the output folder with out=, not {key}=.")
    if key in groups() or key.startswith("hydra."):
        return argument
    if not value.startswith(("[", "{", "'", '"')):
        if key == "out":
            value = _literal(str(Path(value).expanduser()))
        elif not _parses(value):
            # Hydra's grammar needs quotes round accents and brackets. Commas still mean a sweep.
            value = ",".join(map(_literal, value.split(",")))
    return f"++{key}={value}"


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return True


def _literal(value: Any) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_literal(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value)


def _read(path: Path) -> Iterator[str]:
    """The settings in a YAML file, as the overrides that one would type."""
    with path.open("rb") as file:
        settings = OmegaConf.to_container(OmegaConf.load(file))
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold `key: value` lines, not a list.")
    return _flatten(settings, "")


def _flatten(settings: dict[Any, Any], prefix: str) -> Iterator[str]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        # `data: {name: mnist}` is the choice `data: mnist`, which the command line can then change.
        if (group := key.removesuffix(".name")) in groups() and value in options(group):
            key = group
        if isinstance(value, dict):
            yield from _flatten(value, f"{key}.")
        else:
            yield f"{key}={value if key in (*groups(), 'out') else _literal(value)}"
