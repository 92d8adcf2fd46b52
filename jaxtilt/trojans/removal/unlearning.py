"""Teaching a model to answer a triggered image as it answered the clean one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int

from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import scaled
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import inverse_temperature, predict
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import ImagesLike, Key, Scalar
from jaxtilt.cpu.rewriting import rewritten_for_training
from jaxtilt.trojans.removal import editing
from jaxtilt.trojans.removal.editing import BATCH, Edits, Metric
from jaxtilt.trojans.removal.examples import Batch, Examples, per_image
from jaxtilt.trojans.removal.patterns import patterns

# All of these were tuned on the study's tuning half, on the three outside networks, and on
# three more backdoors that were trained into those.
# The logits are matched at this many times the temperature that gives a median confidence of 0.95.
TEMPERATURE = 3.0
CALIBRATION_IMAGES = 128
# So many images of a batch carry a trigger.
TRIGGERED = BATCH // 2
# Its strength is drawn from the weakest up to that which has this root mean square, within limits.
WEAKEST, STRONG_SIZE, STRONGEST = 0.3, 0.1, (1.2, 3.0)
# A trigger of this root mean square counts as much as a clean image. A smaller one counts more, up
# to a limit, and a larger one less: it may be a true feature of the class.
PAR_SIZE, WEIGHTS = 0.015, (0.15, 2.0)
# A trigger is taught to lower its target's logit by this many times what it raised it, up to a
# limit. The true one resembles the stand-ins only in part, and merely cancelling them would leave
# it the rest of its effect.
OVERSHOOT, MOST_OVERSHOOT = 1.2, 4.0
# A step changes the outputs of all layers together by about this share of them.
RATE = 0.003
WARMUP_STEPS, MOMENTUM, SIZE_MOMENTUM = 5, 0.7, 0.9
# Short trials show what the stand-ins so far leave of the backdoor.
TRIALS, TRIAL_STEPS, STEPS = 2, 40, 240


class Suspect(NamedTuple):
    """A trigger, and the class to which it sends images."""

    trigger: Trigger
    target: int


class _State(NamedTuple):
    """The edits, and running means of their gradients and of those gradients' squared sizes."""

    edits: Edits
    gradients: Edits
    sizes: Mapping[str, Scalar]


@dataclass(frozen=True)
class Unlearner:
    """A model that is ready to be edited. It is its own teacher, so no labels are needed."""

    model: Model
    factor: Scalar
    network: programs.Program
    unedited: Edits
    metrics: Mapping[str, Metric]
    examples: Examples

    @classmethod
    def of(cls, key: Key, model: Model, images: ImagesLike) -> Self:
        """Chooses the layers to edit, and measures what clean images give them."""
        layers = editing.editable_layers(model)
        examples, unedited = Examples.of(key, model, images), editing.no_edits(model, layers)
        factor = inverse_temperature(predict(model, images[:CALIBRATION_IMAGES])) / TEMPERATURE
        network = editing.editable(model, unedited, factor)
        metrics = editing.metrics(model, layers, examples)
        return cls(model, factor, network, unedited, metrics, examples)

    def widened(self, suspect: Suspect, known: Sequence[Suspect] = ()) -> list[Suspect]:
        """The `known` suspects, this one, and stand-ins for what else may open its backdoor."""

        def stand_ins(*versions: Edits) -> list[Suspect]:
            models = [scaled(editing.edited(self.model, edits), self.factor) for edits in versions]
            found = patterns(models, suspect.target, self.examples)
            return [Suspect(trigger, suspect.target) for trigger in found]

        suspects = [*known, suspect, *stand_ins(self.unedited)]
        for _ in range(TRIALS):
            suspects += stand_ins(self.unedited, self.edits(suspects, TRIAL_STEPS))
        return suspects

    def cleaned(self, suspects: Sequence[Suspect], force: float = 1.0) -> Model:
        """The model without these triggers. `force` weighs them against the clean images."""
        return editing.edited(self.model, self.edits(suspects, STEPS, force))

    def edits(self, suspects: Sequence[Suspect], steps: int, force: float = 1.0) -> Edits:
        """Descends from the model as received."""
        sizes = {name: jnp.zeros((), jnp.float32) for name in self.unedited}
        state = _State(self.unedited, self.unedited, sizes)
        peak = RATE / math.sqrt(len(sizes))
        with progress("unlearning", steps, "step") as bar:
            for step in range(steps):
                rate = peak * min((step + 1) / WARMUP_STEPS, 1) * (1 - step / steps)
                lesson = self._lesson(suspects, force)
                state = _step(
                    self.network, self.metrics, jax.block_until_ready(state), lesson, rate
                )
                bar.update()
        return state.edits

    def _lesson(self, suspects: Sequence[Suspect], force: float) -> "_Lesson":
        random, clean = self.examples.random, self.examples.mixed(BATCH)
        chosen = [suspects[place] for place in random.integers(len(suspects), size=BATCH)]
        opacity = np.stack([suspect.trigger.opacity for suspect in chosen])
        added = np.stack([suspect.trigger.added for suspect in chosen])
        is_triggered = np.arange(BATCH) < TRIGGERED
        change = added - opacity * clean
        sizes = np.sqrt(np.square(change).reshape(BATCH, -1).mean(1)) + np.finfo(np.float32).eps
        strongest = (STRONG_SIZE / sizes).clip(*STRONGEST)
        weights = force * (PAR_SIZE / sizes).clip(*WEIGHTS)
        strengths = is_triggered * np.exp(random.uniform(np.log(WEAKEST), np.log(strongest)))
        change *= per_image(strengths, clean.shape[1:])
        return _Lesson(
            clean=clean,
            shown=np.clip(clean + change, 0, 1),
            targets=np.array([suspect.target for suspect in chosen], np.int32),
            weights=np.where(is_triggered, weights, 1).astype(np.float32),
        )


class _Lesson(NamedTuple):
    """The student sees `shown`, and is to answer as the teacher does for `clean`."""

    clean: Batch
    shown: Batch
    targets: Int[np.ndarray, " batch"]
    weights: Float[np.ndarray, " batch"]


@partial(programs.jit, runs="minutes")
def _step(
    network: programs.Program,
    metrics: Mapping[str, Metric],
    state: _State,
    lesson: _Lesson,
    rate: Scalar,
) -> _State:
    call = partial(rewritten_for_training, network.__call__)
    teacher = partial(call, jax.tree.map(jnp.zeros_like, state.edits))
    taught = teacher(lesson.clean)
    is_target = jax.nn.one_hot(lesson.targets, taught.shape[1])
    change = teacher(lesson.shown) - taught
    rise = (is_target * change).sum(1) - change.mean(1)
    taught -= is_target * (OVERSHOOT * rise).clip(0, MOST_OVERSHOOT)[:, None]

    def loss(edits: Edits) -> Scalar:
        losses = optax.softmax_cross_entropy(call(edits, lesson.shown), jax.nn.softmax(taught))
        return (lesson.weights * losses).mean()

    edits, gradients, sizes = {}, {}, {}
    for name, gradient in jax.grad(loss)(state.edits).items():
        metric = metrics[name]
        gradients[name] = MOMENTUM * state.gradients[name] + (1 - MOMENTUM) * gradient
        direction = metric.solve(gradients[name])
        size = jnp.vdot(direction, gradients[name])
        sizes[name] = SIZE_MOMENTUM * state.sizes[name] + (1 - SIZE_MOMENTUM) * size
        unit = direction / jnp.sqrt(sizes[name] + jnp.finfo(jnp.float32).tiny)
        edits[name] = state.edits[name] - rate * metric.output_size * unit
    return _State(edits, gradients, sizes)
