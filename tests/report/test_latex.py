import dataclasses
import shutil
import subprocess

import pytest

from jaxtilt.report.output.latex import escaped

NAMES = [
    "[a]_b",
    "*50% & #1",
    r"\input{x} $y^2$ ~",
    '<a|b> "c" --- !`',
    "été Łódź ε 猫 😀",
    "a\n\nb",
]


@pytest.fixture
def table(tilt_job):
    rows = [{"model": name, "l2": -1e-7, "l2_low": -float("inf"), "l2_high": 1} for name in NAMES]
    return dataclasses.replace(tilt_job(), rows=rows).to_latex()


def test_names_are_escaped(table):
    lines = table.splitlines()
    assert lines[lines.index(r"\midrule") + 1] == (
        r"{[}a]\_b & 1 & $-$1e-07 {\scriptsize [$-$$\infty$, 1]} \\"
    )
    assert (
        escaped(NAMES[2])
        == r"\textbackslash{}input\{x\} \$y\textasciicircum{}2\$ \textasciitilde{}"
    )
    assert escaped("a---b") == "a-{}-{}-b"
    assert table.isascii() and table.count(r" \\") == 1 + len(NAMES)


def test_other_columns_can_be_chosen(tilt_job):
    assert "model & k & d & seeds & l2 \\\\" in tilt_job().to_latex(["l2"])
    with pytest.raises(ValueError, match="no column 'l3'"):
        tilt_job().to_latex(["l3"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.slow
def test_the_table_compiles(table, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{table}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
