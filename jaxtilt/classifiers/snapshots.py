"""A classifier as it is at the moment of a call, and one call of any classifier."""

import contextlib

import jax
import jax.numpy as jnp
from flax import struct
from jax.tree_util import Partial

from jaxtilt.classifiers.access import Access, access_to
from jaxtilt.classifiers.adapters import Classifier, Randomized, as_classifier, as_model
from jaxtilt.classifiers.outputs import as_logits
from jaxtilt.classifiers.programs import Program, program
from jaxtilt.core import jaxprs
from jaxtilt.core.shapes import (
    AnyArray,
    Images,
    Key,
)


@struct.dataclass
class Snapshot:
    """A classifier as it was when `snapshot` traced it. It is what compiled code is given.

    Attributes:
        program: from a key, if `random`, and a batch of images to `logits`.
        random: whether the classifier is `randomized`.
    """

    program: Program
    random: bool = struct.field(pytree_node=False)

    def __call__(self, images: Images, key: Key | None = None) -> jax.Array:
        key = key if self.random else None
        if len(images) == self.shape[0]:
            return self.program(key, images)
        keys = None if key is None else jax.random.split(key, len(images))
        return jax.vmap(self.program)(keys, images[:, None])[:, 0]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the batch which was traced. If that was one image, any number will do."""
        return self.program.trace.jaxpr.in_avals[-1].shape

    @property
    def key_like(self) -> jax.ShapeDtypeStruct:
        """The type of key that a random classifier was traced with."""
        key = self.program.trace.jaxpr.in_avals[-2]
        return jax.ShapeDtypeStruct(key.shape, key.dtype)

    def inputs(self, images: Images, key: Key | None = None) -> dict[jaxprs.Var, AnyArray]:
        """The values of the trace's input variables, from which `jaxprs.run` goes on."""
        values = [*self.program.values, *([key] if self.random else []), images]
        return dict(zip(self.program.trace.jaxpr.jaxpr.invars, values, strict=True))

    @property
    def classes(self) -> int:
        """How many columns the logits have."""
        return self.program.trace.jaxpr.out_avals[0].shape[1]

    @property
    def access(self) -> Access:
        """What can be had of the model."""
        trace = self.program.trace
        return access_to(trace.jaxpr) if trace.calls_back else Access.GRADIENTS

    @property
    def calls_back(self) -> bool:
        """Whether it runs Python code, such as an `external` function."""
        return self.program.trace.calls_back

    @property
    def resolution(self) -> float:
        """The machine epsilon of the coarsest floats that the model computes with."""
        equations = jaxprs.walk(self.program.trace.jaxpr)
        dtypes = {getattr(var.aval, "dtype", bool) for step, _ in equations for var in step.outvars}
        floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        return max(float(jnp.finfo(dtype).eps) for dtype in (jnp.float32, *floats))


def is_random(classifier: Classifier) -> bool:
    """Whether the classifier needs a key."""
    if isinstance(classifier, Snapshot):
        return classifier.random
    return isinstance(classifier, Randomized)


def snapshot(
    classifier: Classifier,
    image_shape: tuple[int, ...],
    key: jax.Array | jax.ShapeDtypeStruct | None = None,
    *,
    count: int = 1,
    derivatives: bool = True,
    exact: bool = True,
) -> Snapshot:
    """Trace any classifier, with the weights that it has now. A snapshot comes back as it is.

    Args:
        classifier: whatever `as_classifier` takes.
        image_shape: that of one image.
        key: one like those that a randomised classifier will be given.
        count: the size of the batch.
        derivatives: whether the result will be differentiated.
        exact: multiply in full float32. An accelerator's default keeps 8 to 11 bits, which is
            enough to change a tilted model's predictions.
    """
    if isinstance(classifier, Snapshot):
        return classifier
    adapted, random = as_classifier(classifier), is_random(classifier)
    with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
        traced = program(
            Partial(_keyed_logits, adapted),
            key if random else None,
            jax.ShapeDtypeStruct((count, *image_shape), jnp.float32),
            owner=classifier,
            derivatives=derivatives,
        )
    return Snapshot(traced, random)


def logits(classifier: Classifier, images: Images, key: Key | None = None) -> jax.Array:
    """One call of any classifier, as float32 of shape ``(N, classes)``.

    A binary model's single logit z becomes ``(0, z)``. Only a randomised model uses `key`.
    """
    return as_logits(_call(classifier, images, key), len(images))


def class_count(
    classifier: Classifier, image_shape: tuple[int, ...], key: Key | None = None
) -> int:
    """How many columns `logits` gives. The model is only traced."""
    one = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    adapted = as_classifier(classifier)
    return jax.eval_shape(lambda images: logits(adapted, images, key), one).shape[1]


def _keyed_logits(classifier: Classifier, key: Key | None, images: Images) -> jax.Array:
    model = as_model(classifier, images.shape[1:])
    # Bundled and imported modules read nothing but their variables, so JAX may keep their traces.
    if model is not None and type(model.module).__module__.startswith("jaxtilt."):
        return _remembered_logits(model.classifier, images)
    return logits(classifier, images, key)


_remembered_logits = jax.jit(logits)


def _call(classifier: Classifier, images: Images, key: Key | None) -> object:
    if is_random(classifier) and key is None:
        raise TypeError("a randomised classifier needs a key")
    if isinstance(classifier, Snapshot):
        return classifier(images, key)
    try:
        return classifier(*([key, images] if is_random(classifier) else [images]))
    except Exception as error:
        note = f"The classifier was given images of shape {images.shape[1:]}."
        if isinstance(error, jax.errors.TracerArrayConversionError):
            note = "The classifier uses NumPy or another library than JAX: wrap it in jt.external."
        if not hasattr(error, "__notes__") or note not in error.__notes__:
            error.add_note(note)
        raise
