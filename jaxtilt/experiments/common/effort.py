"""How many images an experiment gives a costly model, where the settings leave that open."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
from jax.extend.core import JaxprEqn

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core import jaxprs
from jaxtilt.core.budgets import Budget
from jaxtilt.data import Dataset

# In multiply-adds for one image, a CIFAR ResNet-20 takes 4e7, a ResNet-18 2e9 and a ViT-B/16 2e10.
COSTLY_FROM = 5e8
# The multiply-adds of one part of an experiment. Two CPU cores take under a minute for them.
PART = Budget(4 * 10**12, 10**15)
FEWEST_TESTED = 100


@dataclass(frozen=True)
class Effort:
    """The multiply-adds of a model's pass over one image."""

    products: int

    @classmethod
    def of(cls, classifier: Classifier, image_shape: tuple[int, ...]) -> Self:
        """Counts those of matrix products and convolutions. A model outside JAX shows none."""
        traced = snapshot(classifier, image_shape, jax.random.key(0), derivatives=False)
        equations = jaxprs.walk(traced.program.trace.jaxpr)
        return cls(sum(times * _products(equation) for equation, times in equations))

    @property
    def costly(self) -> bool:
        """Whether the model is too large for the usual numbers of images."""
        return self.products >= COSTLY_FROM

    def images(self, usual: int, *, passes: float, fewest: int = 1) -> int:
        """`usual`, or for a costly model as many as can have so many `passes` each.

        A gradient counts as two passes.

        >>> Effort(10**6).images(200, passes=1e9), Effort(10**18).images(200, passes=1, fewest=4)
        (200, 4)
        """
        if not self.costly:
            return usual
        return min(usual, max(int(PART.here / (self.products * passes)), fewest))

    def limited(self, dataset: Dataset, max_test: int | None) -> Dataset:
        """The data with a test split that is quick to classify, unless `max_test` is set."""
        count = self.images(len(dataset.test.labels), passes=1, fewest=FEWEST_TESTED)
        return dataset if max_test else dataset.limit(test=count)


def _products(equation: JaxprEqn) -> int:
    params: dict[str, Any] = equation.params
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        terms = math.prod(jaxprs.type_of(equation.invars[0]).shape[axis] for axis in contracted)
    elif equation.primitive.name == "conv_general_dilated":
        kernel = jaxprs.type_of(equation.invars[1]).shape
        terms = math.prod(kernel[axis] for axis in params["dimension_numbers"].rhs_spec[1:])
    else:
        return 0
    return terms * jaxprs.type_of(equation.outvars[0]).size
