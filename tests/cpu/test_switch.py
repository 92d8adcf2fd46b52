"""JAXTILT_CPU_WORKAROUNDS=0 leaves every operation to XLA, and changes no result."""

import chex
import jax
import numpy as np
import pytest

from jaxtilt import models
from jaxtilt.core.jaxprs import walk
from jaxtilt.cpu import switch
from jaxtilt.cpu.rewriting import in_loop, rewritten

IMAGES, TANGENT = np.random.default_rng(0).random((2, 2, 8, 8, 3), np.float32)


@pytest.mark.parametrize(
    "model", [models.ConvNet(), models.WideResNet(depth=10, width=4), models.NetworkInNetwork()]
)
def test_when_off_no_model_gets_a_workaround_in_training(model, monkeypatch):
    images, key = np.zeros((2, 16, 16, 3), np.float32), jax.random.key(0)
    variables = jax.eval_shape(model.init, key, images)

    def has_workaround():
        def apply(variables):
            return model.apply(variables, images, True, rngs=key, mutable=True)

        jaxpr = jax.make_jaxpr(lambda variables: in_loop(lambda v: rewritten(apply, v), variables))
        return any(step.primitive.name == "custom_vjp_call" for step, _ in walk(jaxpr(variables)))

    assert has_workaround() == (jax.default_backend() == "cpu")
    monkeypatch.setenv(switch.VARIABLE, "0")
    assert not has_workaround()


def test_when_off_forward_mode_works_and_agrees_with_the_workarounds_gradient(monkeypatch):
    model = models.ConvNet(channels=(4,), hidden=(8,))
    variables = jax.jit(model.init)(jax.random.key(0), IMAGES)

    def score(images):
        return model.apply(variables, images)[:, 0].sum()

    value, gradient = jax.jit(jax.value_and_grad(score))(IMAGES)
    monkeypatch.setenv(switch.VARIABLE, "0")
    plain = jax.jit(lambda images: jax.jvp(score, (images,), (TANGENT,)))(IMAGES)
    chex.assert_trees_all_close(plain, (value, (gradient * TANGENT).sum()), rtol=1e-4)


def test_a_mistyped_value_is_refused(monkeypatch):
    monkeypatch.setenv(switch.VARIABLE, "off")
    with pytest.raises(ValueError, match="JAXTILT_CPU_WORKAROUNDS must be one of 0, 1"):
        switch.enabled()
