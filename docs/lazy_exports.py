"""Tells mkdocstrings that the names in `jaxtilt/__init__.pyi` are public.

`jaxtilt.__all__` is computed from that stub on import, so a reader of the source cannot see it.
"""

import griffe


class LazyExports(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        if pkg.name == "jaxtilt":
            pkg.exports = [name for name, path in pkg.imports.items() if path.count(".") > 1]
