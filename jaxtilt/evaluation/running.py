"""An evaluation under way: it runs a plan's attacks, and keeps each image's worst case."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxtilt import norms
from jaxtilt.attacks.driver.entry import Job
from jaxtilt.attacks.driver.loop import Setting
from jaxtilt.attacks.driver.queries import Ledger
from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.attacks.protocol import distance_setting
from jaxtilt.classifiers import prediction
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core import budgets
from jaxtilt.core.images import as_float
from jaxtilt.cpu.once import jit_once
from jaxtilt.evaluation import gradients, plans, starts
from jaxtilt.evaluation.plans import Gradients, Mask, Stage, Standing
from jaxtilt.evaluation.query_plans import DEFAULT_QUERIES, query_plan

# An image on which this share of the gradients was zero or not finite is attacked another way.
BLIND = 0.5
COSTS = ("steps", "gradients", "blind", "queries")

Plan = Callable[[Callable[[], Standing]], Iterator[Stage]]


@dataclass
class Evaluation:
    """Each attack updates `total` in place.

    Attributes:
        setting: the attacks' model, which has logits where the user's has saturating outputs.
        real: the user's model, or their judge.
        epsilon: checked, or None for the smallest distances.
        access: the most that the attacks may use.
        start: the user's first points for attacks that see only labels.
        options: for every `Job`.
    """

    setting: Setting
    real: Snapshot
    images: np.ndarray
    goal: Goal
    norm: str
    epsilon: np.ndarray | None
    effort: int
    access: Access
    start: np.ndarray | None
    options: dict[str, Any]
    ledger: Ledger
    total: Outcome
    _clean_logits: np.ndarray | None = None
    _crossed: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    @property
    def by_queries(self) -> bool:
        """Whether it is a matter of queries. With no cap, scores are differentiated instead."""
        return self.access < Access.GRADIENTS and self.ledger.cap is not None

    def run(self) -> Iterator[str]:
        """Attack, and yield each attack's name once it is done."""
        model, everything = self.setting.classifier, np.ones(len(self.images), bool)
        if not len(self.images):
            return
        if self.by_queries:
            yield from self._query(self.access, everything)
        elif self.setting.judge is not None:
            # With a judge, the user has chosen the gradients.
            yield from self._descend(gradients.Choice(model), everything)
        else:
            yield from self._with_tested_gradients(everything)

    def outcome(self) -> Outcome:
        """`total`, with the outputs of the real model."""
        total = replace(self.total, queries=self.ledger.closed())
        if self.setting.real is self.real:
            return total
        logits = prediction.predict(self.real, total.images)
        return replace(total, logits=logits, surplus=np.asarray(_surplus(self.goal, logits)))

    def compile_first_stage(self) -> None:
        """Let it compile while the model is tested, in the hope that its gradients are sound."""
        choice, count = gradients.Choice(self.setting.classifier), len(self.images)
        everything = Standing(np.ones(count, bool), np.ones(count), self.total)
        self._job(next(self._plan(choice)(lambda: everything)), choice)

    def note(self, note: str) -> None:
        """Tell the user, now and in the outcome."""
        self.total = replace(self.total, notes=(*self.total.notes, note))
        warnings.warn(note, gradients.GradientWarning, stacklevel=5)

    def _with_tested_gradients(self, rows: Mask) -> Iterator[str]:
        choice = self._choose(rows, blind=False)
        yield from self._descend(choice, rows)

        # The few images that were tested may have had gradients where others have none.
        blind = self.total.blind > BLIND * self.total.gradients
        if self.epsilon is not None:
            blind &= ~self.total.success
        if (mask := self.options["mask"]) is not None:
            blind &= ~self.total.success & mask.any(tuple(range(1, mask.ndim)))
        if blind.any() and choice.passes == 1:
            second = self._choose(blind, blind=True)
            if second.note != choice.note:
                yield from self._descend(second, blind, ", again")

        # Labels are left when nothing has a slope, as behind an argmax or coarse probabilities.
        stuck = rows if choice.note == gradients.USELESS else blind & ~self.total.success
        if stuck.any() and not self.real.random:
            yield from self._query(Access.LABELS, stuck)

    def _choose(self, rows: Mask, blind: bool) -> gradients.Choice:
        """Under a cap, nothing goes to tests of a model outside JAX or to finite differences."""
        model, capped = self.setting.classifier, self.ledger.cap is not None
        if capped and model.calls_back:
            return gradients.Choice(model)
        choice = gradients.choose(model, self.images[rows], self.setting.key, blind=blind)
        return (
            gradients.Choice(model, gradients.USELESS) if capped and choice.passes > 1 else choice
        )

    def _descend(self, choice: gradients.Choice, rows: Mask, suffix: str = "") -> Iterator[str]:
        if choice.note is not None:
            self.note(choice.note)
        for name in self._follow(self._plan(choice), choice, rows):
            yield name + suffix

    def _query(self, access: Access, rows: Mask) -> Iterator[str]:
        budget = self.ledger.cap or DEFAULT_QUERIES * self.effort

        def plan(standing: Callable[[], Standing]) -> Iterator[Stage]:
            return query_plan(self.norm, self.epsilon, budget, access, standing, self._starts)

        yield from self._follow(plan, gradients.Choice(self.setting.classifier), rows)

    def _plan(self, choice: gradients.Choice) -> Plan:
        own = choice.note is None and self.setting.judge is None
        kind = Gradients(own=own, random=self.real.random, costly=choice.passes > 1)
        masked = self.options["mask"] is not None
        return lambda standing: plans.plan(
            self.norm, self.epsilon, self.effort, kind, standing, masked
        )

    def _follow(self, plan: Plan, choice: gradients.Choice, rows: Mask) -> Iterator[str]:
        gaps = None if self.epsilon is None else self._clean_surplus()

        def standing() -> Standing:
            if gaps is None:
                return Standing(rows, np.ones(len(rows)), self.total)
            known = (gaps < 0) & np.isfinite(gaps)
            left = np.divide(self.total.surplus, gaps, out=np.ones(len(rows)), where=known)
            return Standing(rows & ~self.total.success, left, self.total)

        for stage in plan(standing):
            job = self._job(stage, choice)
            if (self.total.status == Status.SKIPPED).all():
                job.check_affordable(self.ledger.cap)
            for done, found in job.in_parts():
                self._keep(stage, done, found)
            yield stage.name
            if not standing().rows.any():
                return

    def _keep(self, stage: Stage, rows: np.ndarray, found: Outcome) -> None:
        self.ledger.spent[rows] += found.queries
        if self.by_queries and self.access == Access.SCORES and stage.method.epsilon is None:
            self._crossed.append((rows[found.success], found.images[found.success]))
        if stage.method.norm != self.norm:
            distance = np.asarray(norms.distance(found.images, self.images[rows], self.norm))
            found = replace(found, distance=np.where(found.success, distance, np.inf))
        epsilon = self.epsilon
        limit = None if epsilon is None else np.broadcast_to(epsilon, len(self.images))[rows]
        bounded = stage.method.epsilon is not None
        self.total.put(rows, _merged(self.total.take(rows), found, limit, bounded))

    def _job(self, stage: Stage, choice: gradients.Choice) -> Job:
        setting, passes = self.setting._replace(classifier=choice.model), choice.passes
        if stage.black_box:
            setting, passes = self.setting, 1
            # It has no use for a stand-in, unless the real model gives only labels.
            if self.real.access > Access.LABELS:
                setting = setting._replace(classifier=setting.real, judge=None)
        size = self.options["batch_size"]
        if size is None:
            size = prediction.batch_size(setting.classifier, self.images)
            size = min(size, _uneven_size(len(self.images))) if stage.uneven else size
        options: dict[str, Any] = self.options | {"batch_size": math.ceil(size / passes)}
        options |= {"where": stage.rows, "allowance": self.ledger.left}
        method = stage.method
        if self.epsilon is not None:
            method = replace(method, enough=distance_setting("epsilon", self.epsilon))
        start = self.total.images if stage.resumes else stage.start
        return Job(setting, method, self.images, self.goal, start=start, **options)

    def _starts(self) -> np.ndarray | None:
        """An earlier attack's success, however far; or else the user's, or one of the target."""
        first = self.start
        if first is None and self.goal.targeted:
            first = starts.nearest_of_target(self.images, self._clean().argmax(1), self.goal)
        if not self._crossed:
            return first
        first = np.array(as_float(self.images if first is None else first))
        for rows, images in self._crossed:
            first[rows] = images
        return first

    def _clean(self) -> np.ndarray:
        if self._clean_logits is None:
            logits = prediction.predict(self.setting.real, self.images, self.setting.key)
            self._clean_logits = np.asarray(logits)
            self.ledger.spent += 1
        return self._clean_logits

    def _clean_surplus(self) -> np.ndarray:
        """The goal's surplus on the clean images, which `total` holds until it has closer ones."""
        logits, new = self._clean(), self.total.status == Status.SKIPPED
        surplus = np.asarray(_surplus(self.goal, logits))
        self.total.logits[new], self.total.surplus[new] = logits[new], surplus[new]
        return surplus


def _uneven_size(count: int) -> int:
    share = max(count // budgets.BATCHES_IF_UNEVEN, budgets.SMALLEST_UNEVEN_BATCH.here)
    return 1 << (share.bit_length() - 1)


_surplus = jit_once(Goal.surplus)


def _merged(total: Outcome, found: Outcome, limit: np.ndarray | None, bounded: bool) -> Outcome:
    """`total` with an attack's costs, its nearer successes, and the failures that came closer.

    A failure keeps the reason that the first attack gave.
    """
    costs = {name: getattr(total, name) + getattr(found, name) for name in COSTS}
    first = total.status == Status.SKIPPED
    if limit is None:
        taken = first | (found.distance < total.distance)
        total.put(taken, found.take(taken))
        return replace(total, **costs)
    won = found.success if bounded else found.distance <= limit
    taken = won | ((found.surplus > total.surplus) & bounded)
    reason = np.where(found.success, Status.OUT_OF_STEPS, found.status)
    reason = np.where(first, reason, total.status)
    total.put(taken, found.take(taken))
    return replace(
        total,
        success=won,
        distance=np.where(won, found.distance, np.inf),
        status=np.where(won, found.status, reason),
        **costs,
    )
