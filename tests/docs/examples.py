"""Finds the examples in the README and the manual."""

import importlib.util
import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Without PyTorch, what imports it is not run, and the README's `net` is a JAX function.
TORCH = importlib.util.find_spec("torch") is not None

_BLOCK = re.compile(r"(?:`(\S+\.\w+)`:\n\n)?^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"(jaxtilt|python|uv|pip|bash|srun) |jaxtilt$")
_CHOICE = re.compile(r"(experiment|data)=\w")


class Block(NamedTuple):
    """`file` is the name that the line before the block tells the reader to save it under."""

    file: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall(page.read_text("utf-8"))]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def spans(page):
    """The inline code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def commands(page):
    """The words of each shell line and inline command. `data=mnist` counts as `jaxtilt`'s."""
    shell = "".join(block.text for block in blocks(page) if block.language in ("bash", "sh"))
    lines = shell.replace("\\\n", " ").splitlines()
    lines += [span for span in spans(page) if _COMMAND.match(span)]
    lines += [f"jaxtilt {span}" for span in spans(page) if _CHOICE.match(span)]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def saved_files():
    return {block.file: block.text for page in PAGES for block in blocks(page) if block.file}
