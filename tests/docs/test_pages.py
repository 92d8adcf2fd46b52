"""What the pages mention exists, and what exists is mentioned."""

import dataclasses
import importlib
import pkgutil
import re
import runpy
import typing

import pytest
from docs.examples import PAGES, ROOT, WRITTEN, blocks, commands, prose, saved_files, spans

import jaxtilt as jt
from jaxtilt import experiments
from jaxtilt.cli.catalogue import options

MANUAL = ROOT / "docs"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@each(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchors(target).count(anchor) == 1, f"{target.name}#{anchor}"


def test_every_page_is_in_the_readme_and_every_picture_on_a_page():
    assert set(MANUAL.glob("*.md")) <= {target for target, _ in links(ROOT / "README.md")}
    assert set(MANUAL.glob("figures/*")) <= {target for p in PAGES for target, _ in links(p)}


def test_every_config_is_described():
    for group, page in ("experiment", "command"), ("model", "training"), ("recipe", "training"):
        names = {name for name in options(group) if "/" not in name}
        assert names <= set(spans(MANUAL / f"{page}.md"))
    text = "".join(page.read_text("utf-8") for page in WRITTEN)
    assert [name for name in options("experiment") if name not in text] == []


def test_every_module_has_a_layer():
    modules = {module.name for module in pkgutil.iter_modules(jt.__path__)} - {"__main__"}
    assert modules <= {span.removesuffix("/") for span in spans(MANUAL / "architecture.md")}


@each(WRITTEN)
def test_every_block_is_of_a_kind_that_is_tested(page):
    assert "```" not in prose(page) and "~~~" not in prose(page)
    used = {word for other in WRITTEN for words in commands(other) for word in words}
    for block in blocks(page):
        assert block.language in ("python", "bash", "sh", "yaml", "text"), block.text
        if block.language == "yaml":
            as_experiment = "experiment=" + block.file.split("/")[-1].removesuffix(".yaml")
            assert {block.file, as_experiment} & used, f"no command uses {block.text}"


@each(PAGES)
def test_paths_exist(page):
    folders = "jaxtilt|scripts|tests|configs|docs|\\.ci|\\.github"
    path = re.compile(rf"(?<![\w/.])(?:(?:{folders})/[\w./]*|\w+/[\w/]*\.py\b|\w+\.toml)")
    text = " ".join([*spans(page), *(block.text for block in blocks(page))])
    for name in set(path.findall(text)) - set(saved_files()):
        placeholder = re.search(r"[A-Z]{4}", name)
        assert placeholder or (ROOT / name).exists() or (ROOT / "jaxtilt" / name).exists(), name


@each(WRITTEN)
def test_names_exist(page):
    for name in re.findall(r"(?<![\w/])(?:jt|jaxtilt)((?:\.\w+)+)", " ".join(spans(page))):
        pkgutil.resolve_name("jaxtilt" + name)


def keys(schema, prefix=""):
    for member in (schema, *typing.get_args(schema)):
        if dataclasses.is_dataclass(member):
            for name, hint in typing.get_type_hints(member).items():
                yield prefix + name
                yield from keys(hint, f"{prefix}{name}.")


def test_the_settings_in_tables_exist():
    known = {"classifier._target_"}
    for module in pkgutil.iter_modules(experiments.__path__, "jaxtilt.experiments."):
        known.update(keys(getattr(importlib.import_module(module.name), "Config", None)))
    tables = re.compile(r"^\| Setting \|.*\n.*\n((?:\|.*\n)+)", re.MULTILINE)
    rows = [row for p in WRITTEN for table in tables.findall(prose(p)) for row in table.split("\n")]
    named = {key for row in rows if row for key in re.findall(r"`([\w.]+)", row.split("|")[1])}
    assert "tilt.k" in named and named - known == set()


def test_the_api_reference_is_current_and_complete():
    page = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["render"]()
    current = (MANUAL / "api.md").read_text("utf-8") == page
    assert current, "docs/api.md is out of date: run `python scripts/api_reference.py`"
    for name in jt.__all__:
        for public in getattr(getattr(jt, name), "__all__", [name]):
            assert f"[`{public}`]" in page or f"\n## jt.{public}\n" in page
