"""Dosovitskiy et al.'s (2021) Vision Transformer, with the Transformers library's layer names."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxtilt.data.framing import Framing
from jaxtilt.importers.hub.inputs import normalised


class ViT(nn.Module):
    """Images in [0, 1] to logits. The name ``projection`` finds its patch embedding."""

    classes: int
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    epsilon: float
    mean: Sequence[float]
    deviation: Sequence[float]
    class_names: tuple[str, ...] = ()
    qkv_bias: bool = True
    size: tuple[int, int] | None = None
    framing: Framing | None = None

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def norm(x: jax.Array, name: str) -> jax.Array:
            return nn.LayerNorm(self.epsilon, use_fast_variance=False, name=name)(x)

        def table(name: str, length: int) -> jax.Array:
            return self.param(f"embeddings.{name}", nn.initializers.zeros, (1, length, self.width))

        if self.size is not None and images.shape[1:3] != self.size:
            raise ValueError(
                f"this ViT takes images of height and width {self.size}, not {images.shape[1:3]}"
            )
        images = normalised(images, self.mean, self.deviation)
        name, window = "embeddings.patch_embeddings.projection", (self.patch, self.patch)
        x = nn.Conv(self.width, window, window, "VALID", name=name)(images)
        x = x.reshape(len(x), -1, self.width)
        x = jnp.concatenate([table("cls_token", 1).repeat(len(x), 0), x], 1)
        x += table("position_embeddings", x.shape[1])
        for layer in range(self.depth):
            at = f"encoder.layer.{layer}"
            y = norm(x, f"{at}.layernorm_before")
            query, key, value = (
                nn.Dense(self.width, self.qkv_bias, name=f"{at}.attention.attention.{role}")(
                    y
                ).reshape(*y.shape[:2], self.heads, -1)
                for role in ("query", "key", "value")
            )
            y = nn.dot_product_attention(query, key, value).reshape(x.shape)
            x += nn.Dense(self.width, name=f"{at}.attention.output.dense")(y)
            y = norm(x, f"{at}.layernorm_after")
            y = nn.Dense(self.hidden, name=f"{at}.intermediate.dense")(y)
            x += nn.Dense(self.width, name=f"{at}.output.dense")(nn.gelu(y, approximate=False))
        return nn.Dense(self.classes, name="classifier")(norm(x[:, 0], "layernorm"))
