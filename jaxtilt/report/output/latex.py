"""A summary as a booktabs table. It is plain ASCII, and needs no other package under any engine."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

from jaxtilt.report import seeds, table
from jaxtilt.report.result import Result
from jaxtilt.report.rows import ALL, FAILED_JOBS, FAILED_SEARCHES, SEEDS, final, is_number

_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi"
_GREEK += " pi rho sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Sigma Phi Omega"
_MATHS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΣΦΩ", _GREEK.split(), strict=True))
_MATHS |= {"±": "pm", "∞": "infty", "×": "times", "→": "to", "≤": "le", "≥": "ge", "ℓ": "ell"}
_LETTERS = dict(ß="ss", æ="ae", Æ="AE", œ="oe", Œ="OE", ø="o", Ø="O", ł="l", Ł="L", ı="i")
_REPLACED = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    **{character: rf"$\{name}$" for character, name in _MATHS.items()},
    **{character: rf"\{name}{{}}" for character, name in _LETTERS.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "’": "'",
}
# The combining accents that LaTeX's default font encoding has.
_ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}


def tabular(result: Result, metrics: Sequence[str] | None = None) -> str:
    """The table of `Result.to_latex`."""
    summary = seeds.over_seeds(result)
    summary = dataclasses.replace(summary, rows=final(summary.rows))
    if not summary.failures:
        summary = seeds.condensed(summary)
    known = table.heading(summary)
    if unknown := [name for name in metrics or () if name not in known]:
        raise ValueError(f"There is no column {unknown[0]!r}. The columns: {', '.join(known)}.")
    labels = [key for key in summary.labels if any(row.get(key) != ALL for row in summary.rows)]
    counts = [name for name in (SEEDS, FAILED_JOBS, FAILED_SEARCHES) if name in known]
    chosen = metrics or [name for name in summary.metrics if name in known] or known
    names, body = table.cells(summary, list(dict.fromkeys([*labels, *counts, *chosen])))
    numeric = [any(is_number(row.get(name)) for row in summary.rows) for name in names]

    def line(cells: Sequence[str]) -> str:
        # Braces keep a first cell's [ or * from being read as an option of the line before.
        return re.sub(r"^(\s*)([\[*])", r"\1{\2}", " & ".join(cells)) + r" \\"

    def entries(cells: Sequence[str]) -> list[str]:
        return [(_figures if n else escaped)(cell) for n, cell in zip(numeric, cells, strict=True)]

    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {escaped(note)}" for note in table.notes(summary)),
        rf"\begin{{tabular}}{{{''.join('r' if n else 'l' for n in numeric)}}}",
        r"\toprule",
        line([escaped(name) for name in names]),
        r"\midrule",
        *(line(entries(cells)) for cells in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    r"""LaTeX that prints this text. A letter that its fonts lack is given by its code point.

    >>> print(escaped("50% of été_2 & 猫"))
    50\% of \'{e}t\'{e}\_2 \& [U+732B]
    """
    printed = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", printed)  # A pair of these would be a ligature.


def _character(character: str) -> str:
    if character in _REPLACED:
        return _REPLACED[character]
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return character
    parts = unicodedata.normalize("NFD", character)
    letter, mark = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and mark in _ACCENTS:
        return rf"\{_ACCENTS[mark]}{{{letter}}}"
    return f"[U+{ord(character):04X}]"


def _figures(cell: str) -> str:
    """A cell of numbers, with real minus signs and infinities, and its interval in small type."""
    text = escaped(re.sub(r"\binf\b", "∞", cell))
    text = re.sub(r"(?<![\w}])-(?=[\d$])", "$-$", text)
    return re.sub(r"(?<= )([\[(].*)", r"{\\scriptsize \1}", text)
