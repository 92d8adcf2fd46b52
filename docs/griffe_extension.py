"""What mkdocstrings, which reads the source through Griffe, must be told about jaxtilt."""

import re

import griffe

DOCTEST = re.compile(r"^( *)>>> .*(?:\n.+)*", re.MULTILINE)


class LazyExports(griffe.Extension):
    """The names in `jaxtilt/__init__.pyi` are public, though `__all__` is only made on import."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        if pkg.name == "jaxtilt":
            # The subpackages, such as `jaxtilt.attacks`, have sections of their own.
            pkg.exports = [name for name, path in pkg.imports.items() if path.count(".") > 1]


class FencedDoctests(griffe.Extension):
    """A doctest is code, though Markdown would read its prompt as three nested quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is not None:
            obj.docstring.value = DOCTEST.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
