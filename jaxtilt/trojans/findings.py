"""What `find_backdoor` returns, and how its evidence becomes a verdict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float, Int

from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.trojans.families import FAMILIES, GREY, as_trigger

if TYPE_CHECKING:
    import pandas as pd

# A trigger is confirmed if it sends this share of the held-out images to its class.
CONFIRMED = 0.8
# The trigger that is shown is the smallest that sends this share, if there is one.
RELIABLE = 0.95
# A gain is compared with at least this one, in units of a clean image's margin.
LEAST_GAIN = 0.5
LINE = "{class:<{width}}  {score:6.2f}  {contrast:8.2f}  {ease:5.2f}  {trigger:<12}  {success:7.0%}"


@dataclass(frozen=True, eq=False)
class Finding:
    """The outcome of `find_backdoor`. Print it for the verdict and a row for each class.

    Triggers are searched for in four families, at five sizes that halve, for each class.

    Attributes:
        classes: the classes that were searched: all of them, or those that passed the screening.
        gains: how far each trigger raises its class's margin on the held-out images, in units of a
            clean image's usual margin.
        successes: the share of the held-out images of other classes that each sends to its class.
        pictures: each trigger, drawn on grey.
        threshold: the score above which the model is suspicious.
        doubt: None if there is a verdict; otherwise why there is none.
        names: the names of all the model's classes, if they are known.
    """

    classes: Int[np.ndarray, " classes"]
    gains: Float[np.ndarray, "families sizes classes"]
    successes: Float[np.ndarray, "families sizes classes"]
    pictures: Float[np.ndarray, "families sizes classes *image"]
    threshold: float
    doubt: str | None = None
    names: tuple[str, ...] = ()

    @property
    def verdict(self) -> Literal["suspicious", "passed", "cannot tell"]:
        """The outcome in a word or two."""
        if self.doubt is not None:
            return "cannot tell"
        return "suspicious" if self.score > self.threshold else "passed"

    @property
    def suspicious(self) -> bool:
        """Whether a backdoor was found. Raises ValueError if the `verdict` is "cannot tell"."""
        if self.doubt is not None:
            raise ValueError(f"cannot tell whether there is a backdoor: {self.doubt}")
        return self.verdict == "suspicious"

    @property
    def contrast(self) -> Float[np.ndarray, " classes"]:
        """For each class: how many times more a trigger gains for it than for any other class.

        It is the most over the families and sizes at which the trigger was confirmed, or else 0.
        """
        ratios = self.gains / np.maximum(_best_of_others(self.gains), LEAST_GAIN)
        return np.where(self.successes >= CONFIRMED, ratios, 0).max((0, 1))

    @property
    def ease(self) -> Float[np.ndarray, " classes"]:
        """For each class: how many times smaller a trigger it needs than any other class does.

        An image's successes, added over the sizes, count the halvings that its trigger survives.
        This is the geometric mean over the images and the families.
        """
        halvings = self.successes.sum(1).mean(0)
        return 2 ** (halvings - _best_of_others(halvings))

    @property
    def scores(self) -> Float[np.ndarray, " classes"]:
        """For each class, `contrast` times `ease`. A clean model's highest is a little over 1."""
        return self.contrast * self.ease

    @property
    def score(self) -> float:
        """The highest of the `scores`."""
        return float(self.scores.max())

    @property
    def target(self) -> int:
        """The class with the highest score. Unless the model is `suspicious`, it means little."""
        return int(self.classes[self.scores.argmax()])

    @property
    def trigger(self) -> Trigger:
        """The trigger for the `target`; ``trigger.corrupt(images)`` applies it.

        It is what the model responds to most, which is often a part or a likeness of the trigger
        that was planted.
        """
        family, size, place = self._shown(int(self.scores.argmax()))
        return as_trigger(self.pictures[family, size, place], FAMILIES[family].painted)

    @property
    def family(self) -> str:
        """The `trigger`'s kind: "sparse", "faint", "smooth" or "low-variance"."""
        return FAMILIES[self._shown(int(self.scores.argmax()))[0]].name

    @property
    def success(self) -> float:
        """The share of the held-out images of other classes that `trigger` sends to `target`."""
        return float(self.successes[self._shown(int(self.scores.argmax()))])

    @property
    def picture(self) -> Float[np.ndarray, "*image"]:
        """The `trigger` on grey, stretched to full contrast, to look at."""
        change = self.pictures[self._shown(int(self.scores.argmax()))] - GREY
        return GREY + GREY * change / (np.abs(change).max() or 1)

    def rows(self) -> list[dict[str, str | float]]:
        """The evidence for each class, from the highest score down."""
        scores, contrast, ease = self.scores, self.contrast, self.ease
        cells = (self._shown(place) for place in np.argsort(-scores, kind="stable"))
        return [
            {
                "class": self._name(self.classes[place]),
                "score": float(scores[place]),
                "contrast": float(contrast[place]),
                "ease": float(ease[place]),
                "trigger": FAMILIES[family].name,
                "success": float(self.successes[family, size, place]),
            }
            for family, size, place in cells
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """The `rows` as a table."""
        from jaxtilt.report.output.notebook import frame

        return frame(self.rows())

    @property
    def summary(self) -> str:
        """The verdict and its grounds, in a sentence or two."""
        scored = f"scores {self.score:.2f}, against a threshold of {self.threshold:.2f}"
        if self.verdict == "suspicious":
            return (
                f"Suspicious: class {self._name(self.target)} {scored}. A {self.family} trigger "
                f"sends {self.success:.0%} of the held-out images to it."
            )
        if self.verdict == "passed":
            return (
                f"No backdoor found: the highest class {scored}. That does not exclude triggers "
                "that warp the image, differ between images, or have several targets."
            )
        return f"Cannot tell: {self.doubt}."

    def __str__(self) -> str:
        rows = self.rows()
        width = max(len("class"), *(len(str(row["class"])) for row in rows))
        header = f"{'class':<{width}}   score  contrast   ease  trigger       success"
        return "\n".join([self.summary, header, *(LINE.format(width=width, **row) for row in rows)])

    def __repr__(self) -> str:
        return (
            f"Finding({self.verdict}, target={self.target}, score={self.score:.3g}, "
            f"threshold={self.threshold:.3g})"
        )

    def _shown(self, place: int) -> tuple[int, int, int]:
        """A class's smallest reliable trigger, from the family that gains most per L2 length."""
        successes, pictures = self.successes[..., place], self.pictures[:, :, place]
        lengths = np.linalg.norm((pictures - GREY).reshape(*successes.shape, -1), axis=-1)
        # On grey, an added trigger changes twice as much as its picture shows.
        lengths[[not family.painted for family in FAMILIES]] *= 2
        working = (successes >= min(CONFIRMED, successes.max())) & (lengths > 0)
        merits = np.divide(self.gains[..., place], lengths, np.zeros_like(successes), where=working)
        family = int(merits.max(1).argmax())
        enough = successes[family] >= min(RELIABLE, successes[family].max())
        return family, int(np.flatnonzero(enough)[-1]), place

    def _name(self, number: int) -> str:
        name = self.names[number] if self.names else str(number)
        return name if name == str(number) else f"{number} ({name})"


def _best_of_others(values: Float[np.ndarray, "... classes"]) -> Float[np.ndarray, "... classes"]:
    own = np.eye(values.shape[-1], dtype=bool)
    return np.where(own, -np.inf, values[..., None, :]).max(-1)
