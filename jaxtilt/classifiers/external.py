"""A classifier that is not written in JAX: any function of NumPy arrays."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtilt.checks import one_of, static_integer, traced
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.outputs import log_probabilities
from jaxtilt.core.callbacks import remembering_failures
from jaxtilt.core.images import as_float
from jaxtilt.core.pixel_range import ROUNDING
from jaxtilt.core.shapes import BatchLogits, Images, ImagesLike

Batch = Float[np.ndarray, " batch *image"]
Scores = Float[np.ndarray, "batch columns"]

OUTPUTS = ("logits", "probabilities", "labels")
# Two externals may share a session or a connection, so one lock serves all.
_lock = threading.RLock()
_sent: Counter[str] = Counter()


def external(
    fn: Callable[[Batch], ArrayLike],
    output: str = "logits",
    classes: int | None = None,
    vjp: Callable[[Batch, Scores], ArrayLike] | None = None,
) -> Classifier:
    """A NumPy function as a classifier: an onnxruntime session, or a client of your own service.

    `fn` is given plain batches of valid images, from one thread at a time, and its exceptions reach
    the caller. With `vjp` every attack works. Without it, `evaluate` uses the scores
    or labels that it gets. Attacks send it no padding.

    Args:
        fn: from float32 images in [0, 1], channels last, to a row of scores for each; or to one
            score for each, that of class 1, if there are two classes. It must not use JAX.
        output: "logits", "probabilities" or, for predictions only, "labels".
        classes: their number. By default `fn` is asked about one grey image to learn it.
        vjp: ``vjp(images, weights)`` is the gradient of ``(weights * fn(images)).sum()`` with
            respect to the images.

    >>> model = external(lambda x: np.stack([x.sum(1), 1 - x.sum(1)], 1))
    >>> model(np.float32([[0.25, 0.5]])).tolist()
    [[0.75, 0.25]]
    """
    if not callable(fn) or not (vjp is None or callable(vjp)):
        raise TypeError("fn and vjp must be functions of NumPy arrays")
    classes = None if classes is None else static_integer("classes", classes, 2)
    if one_of("output", output, OUTPUTS) == "labels" and (classes is None or vjp is not None):
        raise ValueError('output="labels" needs the number of classes, and takes no vjp')
    return External(fn, output, classes, vjp)


def images_sent() -> int:
    """How many images all `external` functions have been asked about."""
    return _sent["images"]


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class External:
    """Made by `external`. `rows` holds the shape of an output, for each shape of image seen."""

    fn: Callable[[Batch], ArrayLike]
    output: str
    classes: int | None
    vjp: Callable[[Batch, Scores], ArrayLike] | None
    rows: dict[tuple[int, ...], tuple[int, ...]] = field(default_factory=dict)

    def __call__(self, images: ImagesLike) -> BatchLogits:
        pixels = as_float(images)
        outputs = self.call(pixels) if self.vjp is None else _differentiable(self, pixels)
        if self.output == "labels":
            return jax.nn.one_hot(outputs, self.classes or 0, dtype=jnp.float32)
        return outputs if self.output == "logits" else log_probabilities(outputs)

    def call(self, images: Images) -> jax.Array:
        """What `fn` returns, from inside a trace too."""
        shape = images.shape[1:]
        if not traced(images):
            return jnp.asarray(self._forward(shape, np.asarray(images)))
        dtype = np.int32 if self.output == "labels" else np.float32
        like = jax.ShapeDtypeStruct((len(images), *self._row(shape)), dtype)
        callback = _Callback(self._forward, shape)
        return jax.pure_callback(callback, like, images, vmap_method="broadcast_all")

    def pull_back(self, images: Images, weights: jax.Array) -> tuple[Images]:
        """What `vjp` returns."""
        like = jax.ShapeDtypeStruct(images.shape, np.float32)
        callback = _Callback(self._backward, images.shape[1:])
        return (jax.pure_callback(callback, like, images, weights, vmap_method="broadcast_all"),)

    def _row(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.output == "labels":
            return ()
        # Two classes may come as one score or as two.
        if self.classes is not None and self.classes > 2:
            return (self.classes,)
        if shape not in self.rows:
            self._ask(np.full((1, *shape), 0.5, np.float32))
        return self.rows[shape]

    def _ask(self, batch: Batch) -> np.ndarray:
        """`fn`'s answer, checked, with a row for each image."""
        with _lock:
            _sent["images"] += len(batch)
            answer = np.asarray(self.fn(batch))
        count = len(batch)
        one_row = count == 1 and answer.ndim < 2
        if answer.dtype.kind not in "biuf" or not (one_row or answer.shape[:1] == (count,)):
            raise ValueError(
                f"fn must return an array with a row for each image, but for {count} images it "
                f"gave {answer.dtype} of shape {answer.shape}"
            )
        answer = answer.reshape(count, -1)
        if self.output == "labels":
            if answer.shape[1] != 1 or not np.isin(answer, range(self.classes or 0)).all():
                raise ValueError(f"fn must return one label below {self.classes} for each image")
            return answer[:, 0].astype(np.int32)
        if self.classes not in (None, max(answer.shape[1], 2)):
            raise ValueError(f"fn gives {answer.shape[1]} scores, but classes is {self.classes}")
        if self.output == "probabilities" and ((answer < 0) | (answer > 1 + ROUNDING)).any():
            raise ValueError('fn returns values outside [0, 1]; for logits, use output="logits"')
        self.rows[batch.shape[1:]] = answer.shape[1:]
        return answer.astype(np.float32)

    def _forward(self, shape: tuple[int, ...], images: np.ndarray) -> np.ndarray:
        answer = self._ask(_plain(images, shape))
        return answer.reshape(*images.shape[: -len(shape)], *answer.shape[1:])

    def _backward(
        self, shape: tuple[int, ...], images: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        assert self.vjp is not None
        batch = _plain(images, shape)
        with _lock:
            gradient = np.asarray(self.vjp(batch, weights.reshape(len(batch), -1)), np.float32)
        if gradient.shape != batch.shape:
            raise ValueError(f"vjp must return the shape {batch.shape}, not {gradient.shape}")
        return gradient.reshape(images.shape)


@dataclass(frozen=True)
class _Callback:
    """Equal from one trace to the next, so that compiled code is reused."""

    method: Callable[..., np.ndarray]
    shape: tuple[int, ...]

    def __call__(self, *arrays: jax.Array) -> np.ndarray:
        with remembering_failures():
            return self.method(self.shape, *map(np.array, arrays))


def _plain(images: np.ndarray, shape: tuple[int, ...]) -> Batch:
    """A copy with one batch axis in place of those that ``vmap`` adds, inside [0, 1]."""
    return np.clip(images.reshape(-1, *shape), 0, 1, dtype=np.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(model: External, images: Images) -> jax.Array:
    return model.call(images)


_differentiable.defvjp(lambda model, images: (model.call(images), images), External.pull_back)
