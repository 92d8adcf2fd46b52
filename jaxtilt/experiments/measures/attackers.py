"""The L2 distance at which attackers with different access fool a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.attacks import from_labels, from_scores
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import untargeted
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Key
from jaxtilt.data import Split
from jaxtilt.evaluation import evaluate
from jaxtilt.evaluation.transfer import transfer
from jaxtilt.pca.basis import Basis

# An attacker who cannot ask the model is measured at radii this far apart, from the largest, a
# share of the box's diameter, down to a share of that.
RUNG, LARGEST_RADIUS, SMALLEST_RADIUS = 2**0.5, 0.5, 2**-12
BY_QUERIES = {"scores": from_scores, "labels": from_labels}

Distances = Float[np.ndarray, " images"]


@dataclass(frozen=True)
class Attackers:
    """Attacks on some images of one victim. A failure's distance is infinite.

    Attributes:
        sample: images that the victim classifies correctly.
    """

    key: Key
    victim: Classifier
    sample: Split

    def with_gradients(self) -> Distances:
        """The smallest distances."""
        return np.asarray(evaluate(self.key, self.victim, *self.sample, "l2").distance)

    def with_queries(self, access: str, queries: int, directions: Basis | None) -> Distances:
        """From scores or labels, probing along `directions` or else along cosine waves."""
        method = BY_QUERIES[access]("l2", queries, basis=directions)
        images, goal = self.sample.images, untargeted(self.sample.labels)
        outcome = attack(self.key, method, self.victim, images, goal, queries=queries)
        return np.asarray(outcome.distance)

    def with_twin(self, twin: Classifier) -> Distances:
        """By transfer from another model."""
        return self._blindly(
            lambda radius: transfer(self.key, twin, self.victim, *self.sample, "l2", radius).success
        )

    def with_noise(self, directions: Basis | None) -> Distances:
        """Along one random direction for each image, among `directions` or among all."""
        pixels = np.asarray(as_float(self.sample.images))
        count = pixels[0].size if directions is None else len(directions.variances)
        draws = jax.random.normal(self.key, (len(pixels), count))
        noise = np.asarray(draws if directions is None else directions.combine(draws))
        unit = (noise / np.linalg.norm(noise, axis=1, keepdims=True)).reshape(pixels.shape)

        def fooled(radius: float) -> Bool[np.ndarray, " images"]:
            noisy = np.clip(pixels + np.float32(radius) * unit, 0, 1)
            return predict(self.victim, noisy).argmax(1) != self.sample.labels

        return self._blindly(fooled)

    def _blindly(self, fooled: Callable[[float], Bool[np.ndarray, " images"]]) -> Distances:
        """The smallest radius from which on every larger one fools the victim.

        Such an attacker cannot see a lucky success at one radius, so it does not count.
        """
        radius = LARGEST_RADIUS * math.sqrt(self.sample.images[0].size)
        smallest, count = SMALLEST_RADIUS * radius, len(self.sample.labels)
        distances, always = np.full(count, np.inf, np.float32), np.ones(count, bool)
        while radius >= smallest and always.any():
            always &= np.asarray(fooled(radius))
            distances[always] = radius
            radius /= RUNG
        return distances
