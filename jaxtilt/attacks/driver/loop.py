"""The traceable core of the driver: a table of examples that are started, advanced and judged.

Each step gives the model's batch slots to the unfinished examples that have taken the fewest
steps. So no gradient is spent on a finished example, and slow ones share their batches to the end.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxtilt.attacks.driver import eight_bit, verdict
from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.outcome import NOT_ATTACKED, Outcome, Status
from jaxtilt.attacks.protocol import Attack, PerImage, Probe, Problem, State
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.differentiation import one_image, smoothed_throughout
from jaxtilt.classifiers.outputs import are_finite
from jaxtilt.classifiers.padding import if_wanted
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core.images import as_float, to_uint8
from jaxtilt.core.noise import derived_key
from jaxtilt.core.pixel_range import on_grid
from jaxtilt.core.shapes import (
    Count,
    Flag,
    Image,
    Key,
    Logits,
    PyTree,
    Scalar,
)
from jaxtilt.cpu.rewriting import in_loop
from jaxtilt.norms import as_norm, length, project
from jaxtilt.norms.linf import LINF

RUNNING = -1
_INIT, _STEP, _MODEL, _JUDGE, _VERDICT = range(5)
# The score of a success by less than the slack. It is kept only while there is no firmer one.
MARGINAL = -1e30
# Labels show no margin, so a success is made to outlast rounding by going this much further.
OVERSHOOT = 1e-3

_VALID_ROWS: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}

Rows = TypeVar("Rows")
Mask = Bool[jax.Array, "*image"]


class Setting(NamedTuple):
    """What all examples share. `judge` is None when the classifier judges itself."""

    key: Key
    method: Attack
    classifier: Snapshot
    judge: Snapshot | None
    noise: Scalar

    @property
    def real(self) -> Snapshot:
        """The model that decides success."""
        return self.classifier if self.judge is None else self.judge

    @property
    def queries_at_start(self) -> int:
        """How many images the real model is sent to begin one example."""
        return (self.judge is None) + self._consulted

    def queries_per_step(self, goal: Goal) -> int:
        """And for each of its steps."""
        return (self.judge is None) + (0 if goal.maximize else self._consulted)

    def queries_at_finish(self, goal: Goal) -> int:
        """And for its verdict, at most."""
        draws = verdict.VERDICT_DRAWS if self.real.random else 1
        return draws * (1 + self.overshoots(goal)) + (goal.maximize and self.judge is None)

    def overshoots(self, goal: Goal) -> bool:
        """Whether the verdict is first taken a little beyond the best point."""
        return self.real.access == Access.LABELS and not (goal.maximize or self.method.eight_bit)

    @property
    def _consulted(self) -> int:
        return verdict.SEARCH_DRAWS if self.real.random else int(self.judge is not None)

    def of(self, number: Count) -> "Setting":
        """The setting of one example, with its own value of whatever is `PerImage`."""

        def own(leaf: PerImage | jax.Array) -> jax.Array:
            return leaf.values[number] if isinstance(leaf, PerImage) else leaf

        method = jax.tree.map(own, self.method, is_leaf=lambda leaf: isinstance(leaf, PerImage))
        return self._replace(method=method)


class Example(NamedTuple):
    """What stays fixed for one example. `number` is its place in the caller's batch."""

    number: Count
    image: Image
    goal: Goal
    logits: Logits
    slack: Scalar
    mask: Mask | None


class Search(NamedTuple):
    """What changes for one example. `score` ranks `best`; minus infinity means none yet."""

    state: State
    best: Image
    score: Scalar
    steps: Count
    gradients: Count
    blind: Count
    status: jax.Array


def start(
    shared: Setting,
    numbers: jax.Array,
    images: jax.Array,
    goal: Goal,
    status: jax.Array,
    firsts: jax.Array | None,
    masks: jax.Array | None,
    slots: int,
) -> tuple[Example, Search]:
    """Classify the clean images and initialise the examples whose `status` is `RUNNING`.

    `firsts`, if given, take the place of the attack's own first points.
    """

    def one(
        number: Count,
        image: Image,
        goal: Goal,
        status: jax.Array,
        first: Image | None,
        mask: Mask | None,
    ) -> tuple[Example, Search]:
        setting, zero, wanted = shared.of(number), jnp.int32(0), status != Status.SKIPPED
        clean = _ask(setting, number, -1, image, wanted)
        judged = _consult(setting, number, -1, image, wanted)
        seen = clean[None] if judged is None else judged
        slack = verdict.slack(seen[0], setting.noise, setting.real.resolution)
        example = Example(number, image, goal, clean, slack, mask)
        first = None if first is None else _masked(example, as_float(first))
        problem = replace(_problem(setting, example, zero, wanted), start=first)
        state = setting.method.init(_key(setting, number, _INIT), problem)
        valid = ((image >= 0) & (image <= 1)).all() & goal.valid(len(clean))
        if setting.method.eight_bit:
            valid &= on_grid(image)
        if (epsilon := setting.method.epsilon) is not None:
            valid &= (epsilon >= 0) & ((epsilon <= 1) | (setting.method.norm != LINF.name))
        answers = are_finite(clean) & are_finite(seen).all()
        status = jnp.where((status == RUNNING) & ~answers, Status.INVALID_LOGITS, status)
        status = jnp.where(valid, status, Status.INVALID_INPUT)
        if not goal.maximize:
            met = verdict.share_met(goal, seen) == 1
            status = jnp.where((status == RUNNING) & met, Status.ALREADY_MET, status)
        state = state if first is None else state._replace(image=first)
        state = _confine(setting.method, state, example, image)
        return example, Search(state, image, jnp.float32(-jnp.inf), zero, zero, zero, status)

    return _map(one, slots, numbers, images, goal, status, firsts, masks)


def run(
    setting: Setting, examples: Example, searches: Search, slots: int, limit: Count | int
) -> Search:
    """`_advance` until every example has finished, at most `limit` times."""
    return jax.lax.while_loop(
        lambda carry: (carry[0] < limit) & (carry[1].status == RUNNING).any(),
        lambda carry: (
            carry[0] + 1,
            in_loop(partial(_advance, setting, examples, slots), carry[1]),
        ),
        (jnp.int32(0), searches),
    )[1]


def repeat(setting: Setting, examples: Example, searches: Search, slots: int, times: int) -> Search:
    """`_advance` a fixed number of times, which spares an accelerator the host's test of each."""
    advance = partial(_advance, setting, examples, slots)
    return jax.lax.fori_loop(0, times, lambda _, table: in_loop(advance, table), searches)


def finish(shared: Setting, examples: Example, searches: Search, slots: int) -> Outcome:
    """Choose each example's image, and take the verdict on it from the real classifier."""

    def one(example: Example, search: Search) -> Outcome:
        setting, goal, status = shared.of(example.number), example.goal, search.status
        last = _masked(example, _shown(setting.method, search.state.image, example))
        found, wanted = search.score > -jnp.inf, status != Status.SKIPPED
        keep = found
        if goal.maximize:
            final = _ask(setting, example.number, search.steps, last, wanted)
            keep &= ~(goal.objective(final) >= search.score)
        image = jnp.where(keep | (search.steps == 0), search.best, last)

        key = _key(setting, example.number, _VERDICT)
        judge = partial(_draws, setting.real, key, verdict.VERDICT_DRAWS)
        queries = search.steps * setting.queries_per_step(goal)
        queries += setting.queries_at_start + setting.queries_at_finish(goal)
        if setting.overshoots(goal):
            beyond = example.image + (1 + OVERSHOOT) * (image - example.image)
            beyond = _allowed(setting.method, beyond, example)
            seen = judge(beyond, wanted & found)
            firm = found & (verdict.share_met(goal, seen) > 0.5)
            seen = jnp.where(firm, seen, judge(image, wanted & ~firm))
            image = jnp.where(firm, beyond, image)
            queries -= len(seen) * (firm | ~found)
        else:
            seen = judge(image, wanted)
        success = (verdict.share_met(goal, seen) > 0.5) & ~jnp.isin(status, np.array(NOT_ATTACKED))
        claimed = (status == Status.ALREADY_MET) | (found & (not goal.maximize))
        status = jnp.select(
            [success & (status != Status.ALREADY_MET), ~success & claimed],
            [Status.SUCCESS, Status.NOT_CONFIRMED],
            status,
        )
        distance = jnp.where(success, _distance(setting.method, image, example.image), jnp.inf)
        return Outcome(
            images=image,
            success=success,
            distance=distance,
            steps=search.steps,
            gradients=search.gradients,
            status=status,
            logits=seen.mean(0),
            surplus=goal.surplus(seen.mean(0)),
            blind=search.blind,
            queries=jnp.where(wanted, queries, 0),
        )

    return _map(one, slots, examples, searches)


def _advance(setting: Setting, examples: Example, slots: int, searches: Search) -> Search:
    """One step for up to `slots` unfinished examples."""
    step = jax.vmap(lambda example, search: _step(setting.of(example.number), example, search))
    count = len(searches.status)
    if slots >= count:
        return step(examples, searches)
    # A float priority lets XLA use its fast top-k on CPU.
    priority = jnp.where(searches.status == RUNNING, -searches.steps.astype(jnp.float32), -jnp.inf)
    rows = jax.lax.top_k(priority, slots)[1]
    stepped = step(*jax.tree.map(lambda x: x.at[rows].get(**_VALID_ROWS), (examples, searches)))
    places = jnp.full(count, -1).at[rows].set(jnp.arange(slots), **_VALID_ROWS)

    def put(table: jax.Array, new: jax.Array) -> jax.Array:
        # On CPU each scatter is a loop of its own, which for single numbers is slow to compile.
        if table.ndim == 1:
            return jnp.where(places < 0, table, new.at[places].get(mode="clip"))
        return table.at[rows].set(new, **_VALID_ROWS)

    return jax.tree.map(put, searches, stepped)


def _step(setting: Setting, example: Example, search: Search) -> Search:
    method, running = setting.method, search.status == RUNNING
    tried = _masked(example, _shown(method, search.state.image, example))
    problem = _problem(setting, example, search.steps, running)
    if not example.goal.maximize:
        judged = _consult(setting, example.number, search.steps, tried, running)
        problem = replace(problem, judged=judged)
    key = _key(setting, example.number, _STEP, search.steps)
    state, probe, done = method.step(key, problem, search.state)

    score, won = _score(method, example, problem, tried, probe)
    better = score > search.score
    gradients = probe.gradient.size // tried.size
    finite = jnp.asarray(probe.finite)
    flat = ~probe.gradient.any() if gradients else jnp.bool_(False)
    broken = ~jnp.isfinite(state.image).all() | jnp.isnan(probe.logits).any()
    reason = jnp.select(
        [broken | ~finite, flat, jnp.asarray(done)],
        [Status.NON_FINITE, Status.ZERO_GRADIENT, Status.GAVE_UP],
        Status.OUT_OF_STEPS,
    )
    ends = won | done | broken | (search.steps + 1 >= method.steps)
    stepped = Search(
        state=_confine(method, state, example, tried),
        best=jnp.where(better, tried, search.best),
        score=jnp.where(better, score, search.score),
        steps=search.steps + 1,
        gradients=search.gradients + gradients,
        blind=search.blind + gradients * (flat | ~finite),
        status=jnp.where(ends, reason, RUNNING),
    )
    return jax.tree.map(
        lambda new, old: jnp.where(running, new, old).astype(old.dtype), stepped, search
    )


def _score(
    method: Attack, example: Example, problem: Problem, tried: Image, probe: Probe
) -> tuple[Scalar, Flag]:
    """How good the point is, and whether it ends the search.

    With `max_loss` the score is the loss, and nothing ends the search. Otherwise it is minus the
    distance of a success: a bounded attack ends at its first, and any other at one near `enough`.
    """
    if method.keeps_last:
        return jnp.float32(-jnp.inf), jnp.bool_(False)
    if example.goal.maximize:
        return example.goal.objective(probe.logits), jnp.bool_(False)
    seen = probe.logits[None] if problem.judged is None else problem.judged
    firmly = verdict.share_met(problem.goal, seen) == 1
    barely = verdict.share_met(example.goal, seen) == 1
    distance = _distance(method, tried, example.image)
    score = jnp.select([firmly, barely], [-distance, MARGINAL], -jnp.inf)
    return score, firmly if method.epsilon is not None else score >= -method.enough


def _confine(method: Attack, state: State, example: Example, fallback: Image) -> State:
    """The state with its next point made finite and `_allowed`."""
    image = jnp.where(jnp.isfinite(state.image), state.image, fallback).astype(jnp.float32)
    return state._replace(image=_allowed(method, image, example))


def _allowed(method: Attack, image: Image, example: Example) -> Image:
    """The nearest point inside the mask, ε and [0, 1]."""
    image = _masked(example, image)
    if method.epsilon is None:
        return jnp.clip(image, 0, 1)
    return _masked(example, project(image, example.image, method.norm, method.epsilon))


def _masked(example: Example, image: Image) -> Image:
    return image if example.mask is None else jnp.where(example.mask, image, example.image)


def _shown(method: Attack, image: Image, example: Example) -> jax.Array:
    """What the model sees for a point. The gradient passes straight through the rounding."""
    if not method.eight_bit:
        return image
    fixed, norm = jax.lax.stop_gradient(image), as_norm(method.norm)
    snapped = eight_bit.snap(jnp.clip(fixed, 0, 1), example.image, norm, method.epsilon)
    return snapped + (image - fixed)


def _distance(method: Attack, image: Image, origin: Image) -> jax.Array:
    """Between 8-bit images it is counted in whole levels, so that 8/255 comes out as 8/255."""
    delta = image - origin
    return length(as_float(to_uint8(jnp.abs(delta))) if method.eight_bit else delta, method.norm)


def _problem(setting: Setting, example: Example, count: Count, wanted: Flag) -> Problem:
    method, goal = setting.method, _raised(example.goal, example.slack)

    def model(image: Image, width: Scalar | None = None) -> Logits:
        key = _model_key(setting, example.number, count)
        return one_image(setting.classifier, _shown(method, image, example), key, width)

    def direct(image: Image, width: Scalar | None) -> Logits:
        function = one_image if width is None else smoothed_throughout
        return function(
            setting.classifier, image, _model_key(setting, example.number, count), width
        )

    def ask(image: Image) -> Logits:
        return _ask(setting, example.number, count, _shown(method, image, example), wanted)

    return Problem(
        model=model,
        image=example.image,
        logits=example.logits,
        goal=goal,
        count=count,
        steps=method.steps,
        epsilon=method.epsilon,
        access=setting.classifier.access,
        smoothed=model,
        mask=example.mask,
        ask=ask,
        direct=direct,
    )


def _ask(setting: Setting, number: Count, count: Count | int, image: Image, wanted: Flag) -> Logits:
    """The classifier's logits, without derivatives."""
    arguments = setting.classifier, image, _model_key(setting, number, count), None
    if setting.classifier.calls_back:
        return if_wanted(one_image, wanted, *arguments)
    return one_image(*arguments)


def _consult(
    setting: Setting, number: Count, count: Count | int, image: Image, wanted: Flag
) -> jax.Array | None:
    """The judge's logits for an image, a row per draw; None if they are the classifier's own."""
    if setting.judge is None and not setting.classifier.random:
        return None
    key = _key(setting, number, _JUDGE, count)
    return _draws(setting.real, key, verdict.SEARCH_DRAWS, image, wanted)


def _draws(judge: Snapshot, key: Key, count: int, image: Image, wanted: Flag) -> jax.Array:
    draws = partial(verdict.draws, count=count)
    if judge.calls_back:
        return if_wanted(draws, wanted, judge, key, image)
    return draws(judge, key, image)


def _model_key(setting: Setting, number: Count, count: Count | int) -> Key | None:
    return _key(setting, number, _MODEL, count) if setting.classifier.random else None


def _raised(goal: Goal, slack: Scalar) -> Goal:
    return replace(goal, margin=goal.margin + slack)


def _key(setting: Setting, number: Count, use: int, count: Count | int = 0) -> jax.Array:
    """Keys follow from the example's number alone, so batching and sharding change nothing."""
    return derived_key(setting.key, number, (count + 1) * (_VERDICT + 1) + use)


def _map(function: Callable[..., Rows], slots: int, *tables: PyTree) -> Rows:
    if slots >= len(jax.tree.leaves(tables)[0]):
        return jax.vmap(function)(*tables)
    return jax.lax.map(lambda row: function(*row), tables, batch_size=slots)
