import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.cpu.once import jit_once


def test_small_large_and_traced_calls_agree():
    cube = jit_once(lambda x, power: (x**power).sum(), few=2, static_argnums=1)
    assert (cube(np.float32([1, 2]), 3), cube(np.float32([1, 2, 3]), 3)) == (9, 36)
    np.testing.assert_array_equal(jax.jit(jax.grad(cube), static_argnums=1)(jnp.ones(2), 3), [3, 3])
