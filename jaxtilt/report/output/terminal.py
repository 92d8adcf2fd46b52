"""The result in the terminal. All text is printed as it is, never read as markup."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxtilt.report.result import Result
from jaxtilt.report.table import cells


def show(result: Result) -> None:
    """Prints the table, with its intervals if they fit, any published figures and the finding."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(Text(result.title, style="bold"))
    table = _table(console, *cells(result))
    if (table.width or 0) > console.width:
        table = _table(console, *cells(result, intervals=False))
    console.print("", table, "", crop=False)
    if result.published:
        rows = [[item.quantity, item.published, item.measured] for item in result.published]
        console.print(_table(console, ["", "published", "measured"], rows), "", crop=False)
    console.print(result.summary)
    console.print(Text(f"Threat model: {result.threat_model}", style="dim"))
    if result.reused:
        console.print(Text(f"From the cache: {', '.join(result.reused)}.", style="dim"))


def point_to(out: Path, moved_to: Path | None) -> None:
    """Says where the report is, and where the results that it replaced went."""
    if moved_to is not None:
        print(f"Earlier results: {moved_to}")
    print(f"Report: {out / 'report.html'}")


def _table(console: Console, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(heading):
        table.add_column(Text(name), justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    # At its natural width, so that a narrow terminal or a pipe never cuts a number short.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    return table
