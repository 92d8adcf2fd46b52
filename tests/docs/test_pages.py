"""What the pages mention exists, and what exists is mentioned."""

import dataclasses
import importlib
import pkgutil
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from docs.examples import PAGES, ROOT, blocks, commands, prose, saved_files, spans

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
        if target.name == "api.md":
            assert not anchor or resolves(anchor)
        elif anchor:
            assert anchors(target).count(anchor) == 1, f"{target.name}#{anchor}"


def test_every_page_is_in_the_readme_and_every_picture_on_a_page():
    assert set(MANUAL.glob("*.md")) <= {target for target, _ in links(ROOT / "README.md")}
    assert set(MANUAL.glob("figures/*")) <= {target for p in PAGES for target, _ in links(p)}


@pytest.mark.parametrize(
    ("group", "page"), [("experiment", "command"), ("model", "training"), ("recipe", "training")]
)
def test_every_config_is_described(group, page):
    names = {name for name in options(group) if "/" not in name}
    assert names - set(spans(MANUAL / f"{page}.md")) == set()


def test_every_package_is_in_the_layout():
    modules = {module.name for module in pkgutil.iter_modules(jt.__path__)} - {"__main__"}
    assert modules - set(spans(MANUAL / "contributing.md")) == set()


@each(PAGES)
def test_every_block_is_of_a_kind_that_is_tested(page):
    assert "```" not in prose(page) and "~~~" not in prose(page)
    used = {word for other in PAGES for words in commands(other) for word in words}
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


@each(PAGES)
def test_names_exist(page):
    for name in re.findall(r"(?<![\w/])(?:jt|jaxtilt)((?:\.\w+)+)", " ".join(spans(page))):
        pkgutil.resolve_name("jaxtilt" + name)


def keys(schema, prefix=""):
    for member in (schema, *typing.get_args(schema)):
        if dataclasses.is_dataclass(member):
            for name, hint in typing.get_type_hints(member).items():
                yield prefix + name
                yield from keys(hint, f"{prefix}{name}.")


def test_the_settings_exist():
    """A dotted word counts as a setting if it starts like one, as `tilt.k` does."""
    known = set()
    for module in pkgutil.iter_modules(experiments.__path__, "jaxtilt.experiments."):
        known.update(keys(getattr(importlib.import_module(module.name), "Config", None)))
    groups = {key.split(".")[0] for key in known if "." in key} - {"model"}
    words = {re.split("[= ]", span)[0] for page in PAGES for span in spans(page)}
    dotted = {word for word in words if "." in word and not word.endswith(".safetensors")}
    named = {word for word in dotted if word.split(".")[0] in groups}
    assert "tilt.k" in named and named - known == set()


def resolves(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


def test_every_name_in_the_manual_of_the_first_release_still_resolves():
    names = Path(__file__).with_name("names_0_1_0.txt").read_text("utf-8").split()
    assert "jaxtilt.evaluate" in names
    assert [name for name in names if not resolves(name)] == []


@pytest.mark.slow
def test_the_site_builds_and_shows_every_public_name(tmp_path):
    pytest.importorskip("mkdocs")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    page = (tmp_path / "api" / "index.html").read_text("utf-8")
    public = set(jt.__all__)
    for name in jt.__all__:
        public.update(f"{name}.{inner}" for inner in getattr(getattr(jt, name), "__all__", []))
    assert public - set(re.findall(r'id="jaxtilt\.([\w.]+)"', page)) == set()
