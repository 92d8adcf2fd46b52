"""The result in the terminal. All text is printed as it is, never read as markup."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxtilt.report import seeds
from jaxtilt.report.result import Result
from jaxtilt.report.table import cells, heading, notes

# The spaces between two columns, and the least room beside the labels that is worth a block.
_GAP, _NARROWEST = 2, 20


def show(result: Result) -> None:
    """Prints the finding, the table and any published figures, in the order of the page."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(Text(result.title, style="bold"), "", result.summary, "", sep="\n")
    shown = seeds.as_shown(result)
    for names in _blocks(console, shown):
        console.print(_table(console, *cells(shown, names)), "", crop=False)
    for note in notes(shown):
        console.print(note)
    if result.published:
        rows = [[item.quantity, item.published, item.measured] for item in result.published]
        console.print(_table(console, ["", "published", "measured"], rows), "", crop=False)
    console.print(Text(f"Threat model: {result.threat_model}", style="dim"))
    if result.reused:
        console.print(Text(f"From the cache: {', '.join(result.reused)}.", style="dim"))


def point_to(out: Path, moved_to: Path | None) -> None:
    """Says where the report is, and where the results that it replaced went."""
    if moved_to is not None:
        print(f"Earlier results: {moved_to}")
    print(f"Report: {out / 'report.html'}")


def _blocks(console: Console, result: Result) -> list[list[str]]:
    """The columns, in blocks that fit the terminal. Each repeats the labels that it needs."""
    names = heading(result)
    _, body = cells(result)
    widths = {
        name: max(map(cell_len, column)) + _GAP
        for name, column in zip(names, zip(names, *body, strict=True), strict=True)
    }
    labels = [name for name in names if name in result.labels]
    room = console.width + _GAP - sum(widths[name] for name in labels)
    if sum(widths.values()) <= console.width + _GAP or room < _NARROWEST:
        return [names]
    blocks: list[list[str]] = [[]]
    for name in (name for name in names if name not in labels):
        if blocks[-1] and sum(widths[other] for other in (*blocks[-1], name)) > room:
            blocks.append([])
        blocks[-1].append(name)
    return [labels + block for block in blocks]


def _table(console: Console, names: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(names):
        table.add_column(Text(name), justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    # At its natural width, so that a narrow terminal or a pipe never cuts a number short.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    return table
