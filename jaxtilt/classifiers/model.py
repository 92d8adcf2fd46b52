"""A model whose weights and layers can be read and replaced."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.extend.core import Jaxpr, Var
from jaxtyping import Float

from jaxtilt import store
from jaxtilt.classifiers import modules
from jaxtilt.classifiers.layers import LINEAR, Layer, addresses, linear_layer, weight_layers
from jaxtilt.core import jaxprs
from jaxtilt.core.shapes import BatchLogits, ImagesLike, PyTree
from jaxtilt.data.framing import Framing
from jaxtilt.importers.hub import stored as pretrained
from jaxtilt.importers.onnx.writing import Origin, write_onnx
from jaxtilt.models.config import MODELS, ModelConfig

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Model:
    """A Flax module with its weights. Imported models are Flax modules too.

    A model goes wherever a classifier does: calling it gives its logits in evaluation mode. It is
    a pytree whose leaves are the weights, and ``dataclasses.replace(model, variables=...)`` is the
    same model with other weights.

    >>> from jaxtilt.models import MLP
    >>> module, images = MLP(classes=2, hidden=(8,)), jnp.zeros((1, 4, 4, 1))
    >>> model = Model(module, module.init(jax.random.key(0), images), ("cat", "dog"), (4, 4, 1))
    >>> model.layers, model(images).shape
    (('Dense_0', 'Dense_1'), (1, 2))

    Attributes:
        module: a Linen module. An NNX module may be given too: it is left untouched, and a copy in
            evaluation mode is split, so that ``nnx.merge(module, variables)`` gives it back.
        variables: Linen variables, or an NNX state.
        classes: the names of the outputs, if they are known.
        image_shape: the rows, columns and channels of an image, if they are known.
        options: the keywords for the module's call, as pairs of a name and a value.
        origin: for an imported model, what it takes to write it back.
    """

    module: Any
    variables: PyTree = None
    classes: Sequence[str] = ()
    image_shape: Sequence[int] = ()
    _: KW_ONLY
    options: modules.Options = ()
    origin: Origin | None = None

    def __post_init__(self) -> None:
        module, variables = modules.functional(self.module, self.variables)
        vars(self).update(
            module=module,
            variables=variables,
            classes=tuple(self.classes),
            image_shape=tuple(self.image_shape),
        )

    def __repr__(self) -> str:
        name, count = type(self.module).__name__, len(self.classes)
        return f"Model({name}, {count} class names, image_shape={self.image_shape})"

    def __call__(self, images: ImagesLike) -> BatchLogits:
        return modules.apply(self.module, self.variables, images, self.options)

    @property
    def classifier(self) -> "Model":
        """The module and its weights alone. Those of one architecture share a tree structure."""
        return Model(self.module, self.variables, options=self.options)

    @property
    def framing(self) -> Framing | None:
        """How to bring a picture to this model's size, if that is known, for `jaxtilt.data.load`.

        A pretrained model has its own scaling and cropping. Any other takes the picture's centre.
        """
        if isinstance(own := getattr(self.module, "framing", None), Framing):
            return own
        if len(self.image_shape) != 3:
            return None
        return Framing((self.image_shape[0], self.image_shape[1]))

    @cached_property
    def layers(self) -> tuple[str, ...]:
        """The names of the dense and 2-D convolution layers, from the input on."""
        if not self.image_shape:
            raise ValueError("the order of the layers follows from a call: give an image_shape")
        image = jax.ShapeDtypeStruct((1, *self.image_shape), jnp.float32)
        jaxpr = jax.make_jaxpr(lambda model, x: model(x))(self.classifier, image).jaxpr
        leaves = zip(jaxpr.invars, addresses(self.variables), strict=False)
        kernels = {var: layer for var, (layer, role) in leaves if role == "kernel"}
        known = weight_layers(self.variables)
        names = dict.fromkeys(_in_order_of_use(jaxpr, kernels))
        return tuple(name for name in names if known[name].kernel.ndim in LINEAR)

    def layer(self, name: str) -> Layer:
        """The weights of a dense layer or a plain 2-D convolution, by its name or its end."""
        return linear_layer(modules.weights(self.module, self.variables), name)

    def layer_inputs(self, layer: str, images: ImagesLike) -> Float[np.ndarray, "rows inputs"]:
        """The vectors that a layer receives for `images`; see `jaxtilt.layer_inputs`."""
        from jaxtilt.classifiers.activations import layer_inputs  # It builds on this class.

        return layer_inputs(self, None, layer, images)

    def state_dict(self) -> dict[str, "torch.Tensor"]:
        """For a model from PyTorch: its present weights, as its own class loads them."""
        from jaxtilt.importers.pytorch.importing import state_dict

        return state_dict(self.origin, self.variables)

    def save(self, path: str | Path, **notes: Any) -> None:
        """Write the model, whole or not at all, in the format that the file's name asks for.

        An imported model can be written as ``.onnx``: the graph that it came from, with its present
        weights. Its inputs and outputs stay as they were, so `mean` and `std` are not part of it.

        Any other name gives a safetensors file with these JSON `notes`. `load_model` rebuilds a
        bundled or pretrained module from that alone, and takes any other as ``module=``.
        """
        if Path(path).suffix.lower() == ".onnx":
            if self.origin is None:
                raise ValueError(
                    "only a model that was imported from ONNX, PyTorch or Keras can be saved as "
                    "ONNX; give the file a name that ends in .safetensors"
                )
            write_onnx(self.origin, self.variables, path)
            return
        bundled = type(self.module) in MODELS.values()
        notes |= {
            "model": dataclasses.asdict(ModelConfig.of(self.module)) if bundled else None,
            "classes": list(self.classes),
            "image_shape": list(self.image_shape),
        }
        if bundled and not self.classes:
            notes["outputs"] = self.module.classes
        if described := pretrained.description(self.module):
            notes["pretrained"] = described
        store.save(path, "model", modules.storable(self.variables), notes)

    @classmethod
    def unpack(cls, stored: store.Stored, module: Any = None, **more: Any) -> Self:
        """The model in a file that `save` wrote. One that is not bundled needs its `module`."""
        classes, shape = stored.notes.get("classes", ()), stored.notes.get("image_shape", ())
        if module is None and "pretrained" in stored.notes:
            module = pretrained.rebuilt(stored.notes["pretrained"])
        if module is None:
            module = _bundled(stored.notes.get("model"), stored.notes.get("outputs", len(classes)))
        return cls(module, modules.restored(module, stored.arrays), classes, shape, **more)


jax.tree_util.register_dataclass(
    Model, ["variables"], ["module", "classes", "image_shape", "options", "origin"]
)


def _bundled(description: Mapping[str, Any] | None, classes: int) -> nn.Module:
    """Only a bundled module is built: a file never names code to run."""
    if description is None:
        raise ValueError(
            "it holds the weights of a module that is not one of jaxtilt.models. Give that module: "
            "load_model(path, module=Net()), or model._target_=mynet.Net in the command"
        )
    return ModelConfig(**description).build(classes)


def _in_order_of_use(jaxpr: Jaxpr, names: Mapping[Var, str]) -> Iterator[str]:
    """The names of these input variables as the equations read them, also inside ``jit``."""
    for equation in jaxpr.eqns:
        read = [names.get(var) if isinstance(var, Var) else None for var in equation.invars]
        inner = [getattr(each, "jaxpr", each) for each in jaxprs.nested(equation)]
        if len(inner) == 1 and len(inner[0].invars) == len(read):
            passed = {var: name for var, name in zip(inner[0].invars, read, strict=True) if name}
            yield from _in_order_of_use(inner[0], passed)
        else:
            yield from filter(None, read)
