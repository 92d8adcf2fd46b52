"""Writes docs/api.md from the docstrings: `python scripts/api_reference.py`.

The source is parsed and never imported, so the page is the same under every Python and JAX.
"""

import ast
import functools
import math
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """\
# API reference

Generated from the docstrings by `python scripts/api_reference.py`; edit those, not this page.
`jt` is `import jaxtilt as jt`, and `Array` is a NumPy or JAX array."""

Definition = ast.FunctionDef | ast.ClassDef | ast.Assign


def source(module: str) -> Path:
    """A module's file; for a package, its stub if it has one."""
    path = ROOT.joinpath(*module.split("."))
    files = path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py")
    return next(file for file in files if file.exists())


@functools.cache
def parsed(module: str) -> ast.Module:
    return ast.parse(source(module).read_text("utf-8"))


def resolve(module: str, name: str) -> tuple[str, Definition] | None:
    """Where a name is defined, through any imports. None for a module or a foreign name."""
    for node in parsed(module).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return module, node
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return module, node
        if isinstance(node, ast.ImportFrom) and node.module:
            origin = f"{module}.{node.module}" if node.level else node.module
            if origin.startswith("jaxtilt") and name in [alias.name for alias in node.names]:
                return resolve(origin, name)
    return None


def exports(module: str) -> list[str]:
    """What a package imports, or what a plain module defines without an underscore."""
    body = parsed(module).body
    if source(module).stem == "__init__":
        return [a.name for node in body if isinstance(node, ast.ImportFrom) for a in node.names]
    return [node.name for node in body if is_public(node)]


def is_public(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")


def prose(docstring: str | None) -> Iterator[str]:
    """The paragraphs of a Google-style docstring, as Markdown."""
    for paragraph in re.split(r"\n\n+", docstring) if docstring else []:
        title, _, rest = paragraph.partition("\n")
        if title.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif title.startswith("    "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        elif title in ("Args:", "Attributes:"):
            items = (i.partition(": ") for i in re.split(r"\n(?=\S)", textwrap.dedent(rest)))
            yield "\n".join(f"- `{name}`: {inline(text)}" for name, _, text in items)
        elif title.startswith("- "):
            yield "\n".join(map(inline, re.split(r"\n(?=- )", paragraph)))
        elif title in ("Returns:", "Raises:"):
            yield f"**{title}** {inline(rest)}"
        else:
            yield inline(paragraph).replace("::", ":")


def inline(text: str) -> str:
    """One line of Markdown, in which only backticks are markup."""
    parts = " ".join(text.split()).replace("``", "`").split("`")
    parts[::2] = [re.sub(r"([*<\[])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def parameters(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    """A function's arguments, or a class's fields."""
    if isinstance(node, ast.ClassDef):
        fields = [item for item in node.body if isinstance(item, ast.AnnAssign)]
        return [
            re.sub(
                r" = struct\.field\((?:.*default=(.*)|.*)\)$", r" = \1", ast.unparse(field)
            ).removesuffix(" = ")
            for field in fields
        ]
    arguments = node.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults

    def written(names: list[ast.arg], values: list) -> list[str]:
        pairs = zip(map(ast.unparse, names), values, strict=True)
        return [f"{n} = {ast.unparse(v)}" if v else n for n, v in pairs if n not in ("self", "cls")]

    star = [f"*{ast.unparse(arguments.vararg)}"] if arguments.vararg else []
    keywords = written(arguments.kwonlyargs, arguments.kw_defaults)
    rest = [f"**{ast.unparse(arguments.kwarg)}"] if arguments.kwarg else []
    return written(arguments.args, defaults) + (star or ["*"] * bool(keywords)) + keywords + rest


def signature(name: str, node: Definition, width: float = 100) -> str:
    if isinstance(node, ast.Assign):
        return f"{name} = {ast.unparse(node.value)}"
    listed, result = parameters(node), ""
    if isinstance(node, ast.FunctionDef):
        result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
            return name + result.replace(" ->", ":")
    elif not listed:
        members = [f"\n    {ast.unparse(a)}" for a in node.body if isinstance(a, ast.Assign)]
        return f"class {name}({', '.join(map(ast.unparse, node.bases))}){''.join(members)}"
    else:
        name = f"class {name}"
    line = f"{name}({', '.join(listed)}){result}"
    if len(line) <= width:
        return line
    return "\n".join([f"{name}(", *(f"    {item}," for item in listed), f"){result}"])


def entry(title: str, module: str, node: Definition) -> Iterator[str]:
    def constant(name: re.Match) -> str:
        found = resolve(module, name[0])
        return ast.unparse(found[1].value) if found else name[0]

    path = source(module).relative_to(ROOT).as_posix()
    yield f"### {title}"
    text = signature(re.split(r"[. ]", title)[-1], node)
    yield f"```python\n{re.sub(r'(?<== )[A-Z_]+(?=[,)])', constant, text)}\n```"
    if not isinstance(node, ast.Assign):
        yield from prose(ast.get_docstring(node))
    if isinstance(node, ast.ClassDef):
        for method in filter(is_public, node.body):
            yield f"**`.{signature(method.name, method, math.inf)}`**"
            yield from prose(ast.get_docstring(method))
    yield f"Source: [{path}](../{path})"


def link(text: str, title: str) -> str:
    return f"[`{text}`](#{title.replace('.', '').replace(' ', '-').lower()})"


def returned(module: str, node: Definition) -> Iterator[tuple[str, ast.ClassDef]]:
    """The package's classes in a function's return type, or in a class's fields."""
    types = [node.returns] if isinstance(node, ast.FunctionDef) else []
    if isinstance(node, ast.ClassDef):
        types = [item.annotation for item in node.body if isinstance(item, ast.AnnAssign)]
    for name in (part for type_ in types if type_ for part in ast.walk(type_)):
        found = resolve(module, name.id) if isinstance(name, ast.Name) else None
        if found and isinstance(found[1], ast.ClassDef) and is_public(found[1]):
            yield found
            yield from returned(*found)


def render() -> str:
    """The whole page. A name that is exported twice is described once."""
    submodules = [f"jaxtilt.{n}" for n in exports("jaxtilt") if resolve("jaxtilt", n) is None]
    titles: dict[tuple[str, Definition], str] = {}
    index, body = ["| Module | Names |", "|---|---|"], []

    def section(heading: str, about: str | None, prefix: str, names: dict) -> None:
        body.extend([f"## {heading}", *prose(about)])
        links = []
        for name, found in sorted(names.items(), key=lambda item: item[0].lower()):
            if found not in titles:
                titles[found] = "class " * isinstance(found[1], ast.ClassDef) + prefix + name
                body.extend(entry(titles[found], *found))
            links.append(link(name, titles[found]))
        index.append(f"| {heading} | {', '.join(links)} |")

    for module in ["jaxtilt", *submodules, "jaxtilt.report"]:
        prefix = "jt" + module.removeprefix("jaxtilt") if module != "jaxtilt.report" else module
        names = {name: found for name in exports(module) if (found := resolve(module, name))}
        section(prefix, ast.get_docstring(parsed(module)), f"{prefix}.", names)
    others = {t[1].name: t for found in titles for t in returned(*found) if t not in titles}
    section("Other types", "What the functions above return.", "", others)
    return "\n\n".join([INTRODUCTION, "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
