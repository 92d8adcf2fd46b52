"""A model is never stale, new weights compile nothing, and a dropped model is freed."""

import functools
import gc
import types
import weakref

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.snapshots import snapshot

KEY = jax.random.key(0)
IMAGES = np.full((1, 2), 0.25, np.float32)
OLD, NEW = np.float32([1, 1]), np.float32([11, -7])
GLOBAL = types.SimpleNamespace(weights=OLD)


class Holder:
    def logits(self, images):
        return images @ self.weights

    __call__ = logits


class ReadsGlobal(nn.Module):
    def __call__(self, images):
        return images @ GLOBAL.weights


def scanned(holder):
    def body(carry, row):
        return carry, row @ holder.weights

    return lambda x: jax.lax.scan(body, None, x)[1]


FORMS = {
    "object": lambda holder: holder,
    "method": lambda holder: holder.logits,
    "lambda": lambda holder: lambda x: holder.logits(x),
    "partial": lambda holder: functools.partial(Holder.logits, holder),
    "Partial": lambda holder: Partial(lambda scale, x: scale * holder(x), 1.0),
    "scalars": lambda h: lambda x: sum(float(w) * x[:, i] for i, w in enumerate(h.weights)),
    "vmap": lambda holder: jax.vmap(holder.logits),
    "jit": lambda holder: jax.jit(holder.logits),
    "checkpoint": lambda holder: jax.checkpoint(holder.logits),
    "scan": scanned,
    "as_classifier": jt.as_classifier,
    "bpda": lambda holder: jt.masking.bpda(holder, holder),
    "randomized": lambda holder: jt.randomized(lambda key, x: holder(x)),
    "module": lambda _: jt.as_classifier(ReadsGlobal(), {"params": {}}),
}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_predictions_follow_the_weights(form, in_place, monkeypatch):
    holder = Holder()
    holder.weights = OLD.copy()
    monkeypatch.setitem(globals(), "GLOBAL", holder)
    model = FORMS[form](holder)
    assert jt.predict(model, IMAGES, KEY)[0, 1] == 0.5
    if in_place:
        holder.weights[:] = NEW
    else:
        holder.weights = NEW
    assert jt.predict(model, IMAGES, KEY)[0, 1] == 1


def test_an_attack_follows_new_weights_and_compiles_nothing_for_them(compilations):
    def distance(weights):
        method, goal = jt.attacks.confidence_ascent(), jt.untargeted([0])
        return jt.attack(KEY, method, lambda x: x @ weights - 1.4, IMAGES, goal).distance[0]

    assert distance(OLD) == pytest.approx(0.9 / 2**0.5, rel=0.01)
    compilations.clear()
    assert distance(NEW) == pytest.approx(0.4 / 170**0.5, rel=0.01)
    assert not compilations


def test_a_custom_derivative_is_part_of_what_was_traced():
    def model(slope):
        function = jax.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, None), lambda _, gradient: (slope * gradient,))
        return snapshot(lambda x: function(x) @ OLD, (2,)).program.trace

    assert model(1.0) == model(1.0) != model(-1.0)


@pytest.mark.slow
def test_a_dropped_function_frees_its_weights_and_programs_and_a_kept_one_does_not(compilations):
    def model(scale):
        weights = jnp.asarray(OLD)
        return lambda x: scale * (x @ weights), weakref.ref(weights)

    kept, _ = model(-1.0)
    dropped, weights = model(-2.0)
    trace = weakref.ref(snapshot(dropped, (2,), derivatives=False).program.trace)
    jt.predict(kept, IMAGES), jt.predict(dropped, IMAGES)
    del dropped
    gc.collect()
    assert weights() is None
    for scale in range(programs.RECENT_TRACES):
        snapshot(model(float(scale))[0], (2,))
    gc.collect()
    assert trace() is None
    compilations.clear()
    jt.predict(kept, IMAGES)
    assert not compilations


def test_training_follows_weights_that_a_module_or_a_transform_refers_to(monkeypatch):
    class Head(nn.Module):
        @nn.compact
        def __call__(self, images):
            return self.param("bias", nn.initializers.zeros, ()) + images @ GLOBAL.weights

    def relabel(context, batch):
        return batch._replace(targets=0 * batch.targets + target)

    def bias():
        recipe = jt.Recipe(epochs=1, batch_size=1, optimizer="sgd")
        trained = jt.train(KEY, Head(), IMAGES, [0], recipe, transform=relabel)
        return float(trained["params"]["bias"])

    # The bias moves against the excess of the second class's probability over its target.
    target = np.float32([0.5, 0.5])
    assert bias() < 0
    monkeypatch.setattr(GLOBAL, "weights", -OLD)
    assert bias() > 0
    target = np.float32([1, 0])
    assert bias() < 0
