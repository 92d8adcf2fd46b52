import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# For each page whose examples run as they stand, something that they must leave true.
CLAIMS = {
    "README.md": "np.median(after.distance) < np.median(before.distance) / 10",
    "docs/attacks.md": "outcome.success.any() and robust_accuracy < 1 and accuracy[-1] == 0",
    "docs/library.md": "outcome.success.all() and family['params']['Dense_0']['bias'].ndim == 2",
    "docs/poisoning.md": "jt.accuracy(classifier, *data.test) > 0.85",
    "docs/training.md": "states.step.tolist() == [1]",
}


@pytest.mark.parametrize("page", CLAIMS)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {"__name__": __name__}
    exec(compile("\n".join(blocks), page, "exec"), names)
    assert eval(CLAIMS[page], names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings
            ]
