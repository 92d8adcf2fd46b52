"""Matrix products and attention."""

import jax
import jax.numpy as jnp

from jaxtilt.importers.onnx.operators.protocol import Context, Operand, Operator


def _gemm(
    on: Context,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    y = alpha * on.xp.matmul(a.mT if transA else a, b.mT if transB else b)
    return y if c is None else y + beta * c


def _attention(
    on: Context,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> Operand:
    """Without the cache of past keys, which only text generators have."""
    packed = query.ndim == 3
    if packed:
        query = _in_heads(query, q_num_heads)
        key, value = _in_heads(key, kv_num_heads), _in_heads(value, kv_num_heads)
    key, value = (jnp.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = jnp.matmul(query, key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = softcap * jnp.tanh(scores / softcap) if softcap else scores
    if mask is not None:
        scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -jnp.inf)
    y = jax.nn.softmax(scores, where=scores > -jnp.inf) @ value
    return y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1) if packed else y


def _in_heads(x: Operand, heads: int) -> Operand:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


OPERATORS = {
    "Attention": Operator(_attention),
    "Einsum": Operator(lambda on, *inputs, equation: jnp.einsum(equation, *inputs)),
    "Gemm": Operator(_gemm),
    "MatMul": Operator(lambda on, a, b: on.xp.matmul(a, b)),
}
