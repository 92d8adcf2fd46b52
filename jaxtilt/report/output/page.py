"""report.html: one file with its figures inside, no scripts, and all text escaped."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import yaml

from jaxtilt.report.result import Result
from jaxtilt.report.table import cells


def render(
    result: Result,
    provenance: Mapping[str, Any],
    pictures: Mapping[str, bytes],
    jobs: Sequence[str],
) -> str:
    """The page for a result, given its figures as PNGs and the names of a sweep's job folders."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxtilt.report.output", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    heading, body = cells(result)
    return environment.get_template("page.html").render(
        result=result,
        heading=heading,
        body=body,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        jobs=jobs,
        run=provenance,
        command=shlex.join(["jaxtilt", *provenance["overrides"]]),
        config=yaml.safe_dump(provenance["config"], sort_keys=False, allow_unicode=True),
    )
