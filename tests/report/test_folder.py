import csv
import errno
import json
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pytest

from jaxtilt.report import Curve, Curves, Figure, Published, Result, load_results
from jaxtilt.report.output import folder, terminal

RUN = {
    "experiment": "toy",
    "overrides": [],
    "config": {},
    "versions": {"jaxtilt": "0"},
    "device": {"count": 1, "kind": "cpu"},
    "seconds": 1,
}


def result(tag, **fields):
    files = {f"{tag}.txt": lambda path: path.write_text(tag)}
    defaults = {"title": tag, "summary": tag, "threat_model": tag, "rows": [{"tag": tag}]}
    return Result(**{**defaults, "files": files, "provenance": RUN, **fields})


def visible(out):
    return {path.name for path in out.glob("[!.]*")}


def test_a_rerun_keeps_the_old_run_apart_and_other_files_in_place(tmp_path):
    (tmp_path / "notes.png").write_text("mine")
    assert folder.write(tmp_path, result("old")) is None
    earlier = folder.write(tmp_path, result("new"))
    fixed = {"results.json", "results.csv", "report.html", "summary.csv", "summary.tex"}
    assert visible(tmp_path) == fixed | {"new.txt", "notes.png", "earlier"}
    assert visible(earlier) == fixed | {"old.txt"}


@pytest.mark.parametrize("content", ["not json", "[1]", '{"files": ["thesis.tex"]}'])
def test_a_foreign_results_file_is_kept_and_not_obeyed(tmp_path, content):
    (tmp_path / "results.json").write_text(content)
    (tmp_path / "thesis.tex").write_text("mine")
    earlier = folder.write(tmp_path, result("new"))
    assert (earlier / "results.json").read_text() == content
    assert (tmp_path / "thesis.tex").exists()


def test_a_full_disk_changes_nothing(tmp_path):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder.write(tmp_path, result("old"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(OSError, match="No space"):
        folder.write(tmp_path, result("new", files={"big": fail}))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_runs_sharing_a_folder_all_survive_unmixed(tmp_path):
    tags = list("abcdef")
    with ThreadPoolExecutor(len(tags)) as pool:
        list(pool.map(lambda tag: folder.write(tmp_path, result(tag)), tags))
    found = []
    for run in [tmp_path, *(tmp_path / "earlier").iterdir()]:
        tag = load_results(run).title
        assert [path.name for path in run.glob("*.txt")] == [f"{tag}.txt"]
        assert (run / "results.csv").read_text().split() == ["tag", tag]
        found.append(tag)
    assert sorted(found) == tags


def test_infinite_numbers_survive_strict_json(tmp_path):
    rows = [{"median": np.float32("inf"), "count": np.int32(3), "name": "inf", "none": None}]
    folder.write(tmp_path, result("a", rows=rows, labels=["name"]))
    json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert load_results(tmp_path).rows == rows


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize("name", ['"><script>x</script>', "=1+1", "@A1", "[/bold] $\\frac{$ :dog:"])
def test_names_stay_text(tmp_path, capsys, name):
    panel = Curves(curves=[Curve(name, [1], [1])], x_label=name, y_label=name, title=name)
    outcome = result(
        "a",
        title=name,
        summary=name,
        rows=[{name: name, "number": -1}],
        figures=[Figure("plot", name, [panel])],
        published=[Published(name, name, name)],
        provenance={**RUN, "overrides": [name], "config": {name: name}},
    )
    folder.write(tmp_path, outcome)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert name in page.text
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"]
    with (tmp_path / "results.csv").open(newline="") as file:
        cell = f"'{name}" if name[0] in "=@" else name
        assert list(csv.reader(file)) == [[cell, "number"], [cell, "-1"]]
    terminal.show(outcome)
    assert capsys.readouterr().out.count(name) == 7
