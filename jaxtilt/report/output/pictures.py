"""A result's figures as files."""

from collections.abc import Iterable
from pathlib import Path

from jaxtilt.report import overview
from jaxtilt.report.figures import Figure
from jaxtilt.report.result import Result


def write(folder: Path, figures: Iterable[Figure]) -> dict[str, bytes]:
    """Writes each figure as a PNG and a PDF, and returns the PNGs by the figures' names."""
    pngs = {}
    for figure in figures:
        # Matplotlib is slow to import, so it waits until a figure is drawn.
        from jaxtilt.report.drawing import panels

        if Path(figure.name).name != figure.name:
            raise ValueError(f"A figure's name must be fit for a file; got {figure.name!r}.")
        pngs[figure.name] = panels.png(figure)
        (folder / f"{figure.name}.png").write_bytes(pngs[figure.name])
        (folder / f"{figure.name}.pdf").write_bytes(panels.pdf(figure))
    return pngs


def redraw(result: Result, folder: Path) -> list[Path]:
    """`Result.draw`."""
    figures = overview.completed(result).figures
    if not figures:
        old = any(name.endswith(".png") for name in result.files)
        cause = " Version 0.1.0 kept only their pictures, so run it again." if old else ""
        raise ValueError(f"{result.folder or result.title} has no data of figures to draw.{cause}")
    folder.mkdir(parents=True, exist_ok=True)
    return [folder / f"{name}.{kind}" for name in write(folder, figures) for kind in ("png", "pdf")]
