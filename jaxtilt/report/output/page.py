"""report.html: one file with its figures inside, no scripts, and all text escaped."""

import base64
import shlex
from collections.abc import Mapping, Sequence

import jinja2
import yaml

from jaxtilt.report import seeds, table
from jaxtilt.report.result import Result


def render(result: Result, pictures: Mapping[str, bytes], jobs: Sequence[str]) -> str:
    """The page for a result, given its figures as PNGs and the names of a sweep's job folders."""
    run = result.provenance
    return _template("page.html").render(
        _content(result, pictures),
        jobs=[name for name in jobs if name in result.jobs],  # A failed one has no report.
        run=run,
        command=shlex.join(["jaxtilt", *run["overrides"]]),
        config=yaml.safe_dump(run["config"], sort_keys=False, allow_unicode=True),
    )


def fragment(result: Result, pictures: Mapping[str, bytes]) -> str:
    """The finding, the table and the figures, to stand within a notebook."""
    return _template("fragment.html").render(_content(result, pictures))


def _content(result: Result, pictures: Mapping[str, bytes]) -> dict[str, object]:
    shown = seeds.as_shown(result)
    captions = {figure.name: figure.caption for figure in result.figures}
    return {
        "result": result,
        "shown": table.cells(shown),
        "every_job": None if shown is result else table.cells(result),
        "notes": table.notes(shown),
        "pictures": [
            (base64.b64encode(png).decode(), captions.get(name, name))
            for name, png in pictures.items()
        ],
    }


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxtilt.report.output", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(name)
