"""Tell robustness from gradients that merely mislead an attack.

The four comparisons are those of Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False
Sense of Security" (2018). They use the textbook cross-entropy on purpose: the question is whether
an ordinary gradient attack can be believed on this model.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxtilt.attacks import Attack, fgsm, pgd, random_sampling, square
from jaxtilt.attacks.driver.entry import Job, prepare
from jaxtilt.attacks.goals import untargeted
from jaxtilt.checks import number, static_integer, tracing
from jaxtilt.classifiers import prediction, programs
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.snapshots import Snapshot, is_random, logits, snapshot
from jaxtilt.core.batching import map_batches
from jaxtilt.core.images import as_float
from jaxtilt.core.labels import labelled
from jaxtilt.core.shapes import (
    ImagesLike,
    Key,
    LabelsLike,
)
from jaxtilt.evaluation.transfer import transfer
from jaxtilt.norms import as_norm, normalize

# The share of images on which an honest model may have no usable gradient.
TOLERATED = 0.02
# Two draws of a gradient disagree if their cosine is below this.
AGREEMENT = 0.9
# The softmax underflows in float32 once the label leads by this much.
SATURATED = -math.log(np.finfo(np.float32).tiny)
CHECKS = 6

_BPDA = "BPDA (masking.bpda) around the step that has no useful derivative"
_EOT = "EOT (masking.eot)"
_REPARAMETERIZE = "reparameterisation (masking.reparameterize) or BPDA around the iterated step"
_RESCALE = "rescaled logits (calibrate), or a loss that cannot saturate, as in evaluate"
_UNKNOWN = (
    "BPDA (masking.bpda) or reparameterisation (masking.reparameterize) around any preprocessing; "
    "without any, evaluate, which includes a black-box attack"
)


@dataclass(frozen=True)
class Check:
    """One test of the gradients.

    Attributes:
        name: such as "black_box".
        verdict: "fail" if chance cannot explain the numbers. "unclear" if they point the wrong way
            but chance could explain it, or if neither attack fooled any image. Otherwise "pass".
        numbers: what was measured, mostly as shares of the correctly classified images.
        p_value: the chance of numbers this bad from an honest model.
        counter: what to try, if the check failed.
    """

    name: str
    verdict: Literal["pass", "unclear", "fail"]
    numbers: Mapping[str, float]
    p_value: float
    counter: str | None

    @property
    def failed(self) -> bool:
        """Whether the verdict is "fail"."""
        return self.verdict == "fail"


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. Print it for a table.

    Attributes:
        checks: in the order of `diagnose`'s docstring. ``diagnosis[name]`` gives one.
        images: how many images the model classified correctly. Only those were attacked.
    """

    checks: tuple[Check, ...]
    images: int

    @property
    def masked(self) -> bool:
        """Whether any check failed, so that gradient attacks overstate this model's robustness."""
        return any(check.failed for check in self.checks)

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def __str__(self) -> str:
        finding = "Gradients are masked" if self.masked else "No sign of masked gradients"
        lines = [f"{finding} ({self.images} correctly classified images)."]
        for check in self.checks:
            numbers = ", ".join(f"{name} {value:.3g}" for name, value in check.numbers.items())
            lines.append(f"{check.name:<15} {check.verdict:<8} p={check.p_value:<8.2g} {numbers}")
        counters = dict.fromkeys(check.counter for check in self.checks if check.failed)
        return "\n".join([*lines, *(f"Try {counter}." for counter in counters)])


def diagnose(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike,
    norm: str = "linf",
    *,
    epsilon: float,
    steps: int = 50,
    queries: int = 1000,
    surrogate: Classifier | Sequence[Classifier] | None = None,
    significance: float = 0.01,
) -> Diagnosis:
    """Check whether gradient attacks can be believed on this model. About 100 images will do.

    - ``iterative``: PGD must do no worse than FGSM.
    - ``black_box``: PGD must do no worse than Square, which takes no gradient.
    - ``unbounded``: with no limit on the distance, PGD must fool every image.
    - ``random_sampling``: PGD must do no worse than random points at distance ε.
    - ``zero_gradients``: the gradient must be finite and not zero, and the softmax not saturated.
    - ``randomness``: two draws of the gradient must agree.

    Two attacks are compared image by image, with an exact sign test. The other checks are binomial
    tests that allow 2% of exceptions. A pass is no proof of robustness; `evaluate` measures that.

    Args:
        key: a JAX random key.
        classifier: the whole defended model.
        images, labels: clean images and their classes.
        norm: any but "l0".
        epsilon: the radius at which the model is claimed to be robust.
        steps: PGD's steps.
        queries: Square's queries for each image. Random sampling gets a fifth of them.
        surrogate: an undefended model, or several. `transfer` from it joins the black-box attack.
        significance: the most that the chance of calling an honest model masked may be. Each check
            gets a sixth of it.
    """
    if tracing():
        raise TypeError("diagnose() drives its attacks from the host; call it outside jit and vmap")
    epsilon = number("epsilon", epsilon, 0, strict=True)
    level = float(number("significance", significance, 0, 1, strict=True)) / CHECKS
    queries = static_integer("queries", queries, 5)
    plain = partial(pgd, norm=norm, steps=steps, loss="cross_entropy")
    iterated, classifier = plain(epsilon), as_classifier(classifier)
    images, labels = map(np.asarray, labelled(images, labels))
    correct = prediction.correct(classifier, images, labels, key)
    if not correct.any():
        raise ValueError("the classifier gets every image wrong, so there is nothing to attack")

    goal = untargeted(labels)
    setting, _ = prepare(key, classifier, images, goal)

    def fooled(method: Attack) -> np.ndarray:
        success = np.zeros(len(images), bool)
        for rows, part in Job(setting, method, images, goal, where=correct).in_parts():
            success[rows] = part.success
        return success[correct]

    white = fooled(iterated)
    black = fooled(square(epsilon, norm, steps=queries))
    if surrogate is not None:
        black |= transfer(key, surrogate, classifier, images, goal, norm, epsilon).success[correct]
    diameter = as_norm(norm).diameter(images[0].size)
    # It starts where bounded PGD does: a random point of the whole box would be no test.
    start, stride = min(epsilon / diameter, 1), 2.5 * diameter / steps
    unbounded = white | fooled(plain(diameter, step_size=stride, random_start=start))
    single = fooled(fgsm(epsilon, norm, loss="cross_entropy"))
    sampled = fooled(random_sampling(epsilon, norm, steps=queries // 5))

    gradients = _gradient_checks(key, classifier, images[correct], labels[correct], level)
    counter = next((check.counter for check in gradients if check.failed), _UNKNOWN)
    compare = partial(_compare, white, level, counter)
    checks = (
        compare("iterative", "fgsm", single),
        compare("black_box", "black_box", black),
        _rare("unbounded", ~unbounded, {"pgd": unbounded.mean()}, level, counter),
        compare("random_sampling", "sampling", sampled),
        *gradients,
    )
    return Diagnosis(checks, int(correct.sum()))


def _compare(
    white: np.ndarray, level: float, counter: str | None, name: str, rival: str, weak: np.ndarray
) -> Check:
    """The sign test on the images that only one of PGD and a weaker attack fooled."""
    ahead, behind = int((white & ~weak).sum()), int((weak & ~white).sum())
    numbers = {"pgd": white.mean(), rival: weak.mean(), f"only_{rival}": behind / len(weak)}
    p_value = scipy.stats.binom.sf(behind - 1, ahead + behind, 0.5)
    doubt = behind > ahead or not white.any()
    return _check(name, numbers, p_value, level, doubt, counter)


def _rare(
    name: str,
    bad: np.ndarray,
    numbers: Mapping[str, float | np.floating],
    level: float,
    counter: str | None,
) -> Check:
    """The binomial test that at most a tolerated share of all images are bad."""
    p_value = scipy.stats.binom.sf(bad.sum() - 1, len(bad), TOLERATED)
    return _check(name, numbers, p_value, level, bad.mean() > TOLERATED, counter)


def _check(
    name: str,
    numbers: Mapping[str, float | np.floating],
    p_value: float,
    level: float,
    doubt: bool | np.bool_,
    counter: str | None,
) -> Check:
    numbers = {label: float(value) for label, value in numbers.items()}
    if p_value < level:
        return Check(name, "fail", numbers, float(p_value), counter)
    return Check(name, "unclear" if doubt else "pass", numbers, float(p_value), None)


def _gradient_checks(
    key: Key, classifier: Classifier, images: np.ndarray, labels: np.ndarray, level: float
) -> tuple[Check, Check]:
    model = snapshot(classifier, images.shape[1:], key)
    size = min(prediction.batch_size(model, images), 32)
    look = partial(_look, model, key)
    lead, peak, cosine = map_batches("reading gradients", size, look, images, labels).T

    # A saturated softmax is known by its logits: in place of zero it may pass on rounding errors.
    zero, broken, saturated = peak == 0, ~np.isfinite(peak), lead > SATURATED
    causes = {_BPDA: zero, _REPARAMETERIZE: broken, _RESCALE: saturated}
    numbers = {
        "zero": zero.mean(),
        "saturated": saturated.mean(),
        "non_finite": broken.mean(),
        "median_size": np.median(peak),
    }
    counter = max(causes, key=lambda cause: causes[cause].sum())
    vanishing = _rare("zero_gradients", zero | broken | saturated, numbers, level, counter)

    if not is_random(classifier) and _varies(classifier, images[:size]):
        counter = f"randomized(fn) with fn(key, images), since jit freezes other draws, and {_EOT}"
        return vanishing, Check("randomness", "fail", {"differing": 1.0}, 0.0, counter)
    differing = cosine < AGREEMENT
    numbers = {"differing": differing.mean(), "median_cosine": np.median(cosine)}
    return vanishing, _rare("randomness", differing, numbers, level, _EOT)


@programs.jit
def _look(
    classifier: Snapshot, key: Key, numbers: jax.Array, images: jax.Array, labels: jax.Array
) -> jax.Array:
    """Per image: the label's log-odds, their gradient's largest entry, and two draws' cosine."""

    def one(number: jax.Array, image: jax.Array, label: jax.Array) -> jax.Array:
        def lead(x: jax.Array, key: jax.Array) -> jax.Array:
            return -untargeted(label[None]).objective(logits(classifier, x[None], key))[0]

        first, second = jax.random.split(jax.random.fold_in(key, number))
        (value, gradient), cosine = jax.value_and_grad(lead)(image, first), jnp.float32(1)
        if classifier.random:
            other = jax.grad(lead)(image, second)
            agreement = jnp.sum(normalize(gradient) * normalize(other))
            cosine = jnp.where((gradient == other).all(), 1, agreement)
        peak = jnp.where(jnp.isfinite(gradient).all(), jnp.abs(gradient).max(), jnp.inf)
        return jnp.stack([value, peak, cosine])

    return jax.vmap(one)(numbers, as_float(images), labels)


def _varies(classifier: Classifier, images: np.ndarray) -> bool:
    """Whether a classifier that takes no key answers differently when it is traced again."""
    first, second = (prediction.predict(classifier, images) for _ in range(2))
    return not np.allclose(first, second, rtol=1e-2, atol=0)
