"""Turns what the user typed, and their own settings file, into Hydra overrides."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from jaxtilt.cli.catalogue import groups, options
from jaxtilt.cli.schema import TARGET

_ASSIGNMENT = re.compile(r"\+{0,2}([\w.]+)=(.*)", re.DOTALL)
_PATH_KEY = re.compile(
    r"out|tensorboard|runs|checkpoints?|cover|secret|picture|save_as|key|.+\.(path|dir|labels)"
)
_PATH_LISTS = ("checkpoint", "checkpoints", "runs")
_QUOTED = r""""(?:\\.|[^\\"])*"|'(?:\\.|[^\\'])*'"""
_LISTED = re.compile(rf"\s*({_QUOTED}|[^,]+?)\s*(?:,|$)", re.DOTALL)
_FLAGS_WITH_A_NAME = ("--config-name", "-cn", "--config-dir", "-cd", "--config-path", "-cp")
_MODEL_GROUPS = ("model", "student")
_NO_EXPERIMENT, _OWN_EXPERIMENT = "~experiment", "+experiment@_global_"


def hydra_arguments(arguments: list[str]) -> list[str]:
    """Rewrites a command line for Hydra: files' settings, then typed ones, then flags."""
    flags: list[str] = []
    from_files: list[str] = []
    typed: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-") or previous in _FLAGS_WITH_A_NAME:
            flags.append(argument)
        elif _is_settings_file(argument):
            from_files += _read(Path(argument).expanduser())
        elif argument.startswith("~") or "=" in argument:
            typed.append(argument)
        elif previous.startswith("-") and previous not in ("-m", "--multirun"):
            flags.append(argument)
        else:
            hint = f"experiment={argument}" if argument in options("experiment") else "KEY=VALUE"
            raise ValueError(
                f"{argument!r} is neither a setting nor a .yaml file: write {hint}, in quotes if "
                "it has spaces."
            )
    sweep = bool({"-m", "--multirun"} & set(flags))
    overrides = [_override(argument, sweep) for argument in from_files + typed]
    return [*_with_own_experiment_at_top(overrides), *flags]


def as_typed(overrides: Iterable[str]) -> list[str]:
    """Overrides, or their keys, without what `hydra_arguments` added."""
    kept = (override.removeprefix("++") for override in overrides if override != _NO_EXPERIMENT)
    return [override.replace(_OWN_EXPERIMENT, "experiment", 1) for override in kept]


def swept(overrides: Iterable[str]) -> list[str]:
    """The keys, as typed, of the overrides that have several values."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    keys = (override.get_key_element() for override in parsed if override.is_sweep_override())
    return [key.lstrip("+") for key in as_typed(keys)]


def each_job(overrides: Iterable[str]) -> Iterator[list[str]]:
    """The overrides of each job of a sweep, in Hydra's order."""
    choices = (
        [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
        if override.is_sweep_override()
        else [str(override.input_line)]
        for override in OverridesParser.create().parse_overrides(list(overrides))
    )
    return map(list, itertools.product(*choices))


def without_replaced(settings: Any, overrides: Iterable[str]) -> dict[str, Any]:
    """Composed settings, less those of a bundled model that a typed `_target_` has replaced.

    Hydra lays `model._target_=mynet.Net` over the experiment's own model, whose `depth` or `hidden`
    is not meant for that class.
    """
    keys = [override.lstrip("+").partition("=")[0].split(".") for override in overrides]
    typed = {(key[0], key[1]) for key in keys if len(key) > 1}
    kept = dict(settings)
    for group, values in settings.items():
        if (group, TARGET) in typed and group in _MODEL_GROUPS and "name" in values:
            kept[group] = {name: value for name, value in values.items() if (group, name) in typed}
    return kept


def _with_own_experiment_at_top(overrides: list[str]) -> list[str]:
    """Hydra misses a file's line `# @package _global_` behind a byte-order mark, so say it here."""
    chosen = [override for override in overrides if override.startswith("experiment=")]
    name = chosen[-1].removeprefix("experiment=") if chosen else None
    if name is None or set(name.split(",")) <= set(options("experiment")):
        return overrides
    others = [override for override in overrides if override not in chosen]
    return [_NO_EXPERIMENT, f"{_OWN_EXPERIMENT}={name}", *others]


def _is_settings_file(argument: str) -> bool:
    named = argument.lower().endswith((".yaml", ".yml"))
    return named and ("=" not in argument or Path(argument).is_file())


def _override(argument: str, sweep: bool) -> str:
    """Lets any setting be assigned, in the YAML or not. The schema refuses unknown ones."""
    match = _ASSIGNMENT.fullmatch(argument)
    if match is None:
        return argument
    key, value = match.groups()
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        raise ValueError(f"Set the output folder with out=, not {key}=.")
    if key in groups() or key.startswith("hydra."):
        return argument
    if key in _PATH_LISTS and value[:1] + value[-1:] == "[]" and not os.path.lexists(value):
        lists = value[1:-1].split("],[") if sweep else [value[1:-1]]
        return f"++{key}={','.join(map(_path_list, lists))}"
    if _PATH_KEY.fullmatch(key):
        return f"++{key}={_paths(value, sweep and key != 'out')}"
    if value.startswith("[") and value.endswith("]") and not _parses(value):
        return f"++{key}=[{_items(value[1:-1])}]"
    return f"++{key}={_items(value) if sweep else _item(value)}"


def _paths(value: str, sweep: bool) -> str:
    """A path is text, whatever it looks like. A sweep splits it at commas unless it exists."""
    if value == "null" or re.fullmatch(r"'.*'|\".*\"", value, re.DOTALL):
        return value
    paths = value.split(",") if sweep and not Path(value).expanduser().exists() else [value]
    return ",".join(map(_path, paths))


def _path(path: str) -> str:
    return literal(str(Path(path).expanduser()) if path[:2] == "~/" else path)


def _path_list(paths: str) -> str:
    return f"[{','.join(_paths(path, sweep=False) for path in _LISTED.findall(paths))}]"


def _items(values: str) -> str:
    return values if _parses(values) else ",".join(map(_item, values.split(",")))


def _item(value: str) -> str:
    """Hydra's grammar needs quotes round accents and brackets."""
    return value if _parses(value) else literal(value.strip())


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return True


def literal(value: object) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{literal(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value)


def _read(path: Path) -> Iterator[str]:
    """The settings in a YAML file, as the overrides that one would type."""
    with path.open("rb") as file:
        settings = OmegaConf.to_container(OmegaConf.load(file))
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold `key: value` lines, not a list.")
    return flatten(settings)


def flatten(settings: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    """Nested settings as overrides."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        # `data: {name: mnist}` is the choice `data: mnist`, which the command line can then change.
        if (group := key.removesuffix(".name")) in groups() and value in options(group):
            key = group
        if isinstance(value, dict):
            yield from flatten(value, f"{key}.")
        elif isinstance(value, str) and key in groups():
            yield f"{key}={value}"
        elif isinstance(value, str) and _PATH_KEY.fullmatch(key):
            yield f"{key}={_path(value)}"
        else:
            yield f"{key}={literal(value)}"
