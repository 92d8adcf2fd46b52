"""However a module names and takes its mode, it is trained in one and evaluated in the other."""

import dataclasses
import inspect

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.training import Batch, init_state, start, train_step

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).random((8, 3), np.float32)
LABELS = np.arange(8) % 3
FLAGS = {"is_training": True, "isTrain": True, "use_running_average": False, "test_mode": False}


def body(x, train):
    x = nn.BatchNorm(not train, momentum=0.5, epsilon=0)(x)
    return nn.Dropout(0.5, deterministic=not train, rng_collection="noise")(x)


def with_keyword(name, in_training, default):
    def call(self, x, **flag):
        return body(x, flag.get(name, default) == in_training)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    usual = [inspect.Parameter(argument, kind) for argument in ("self", "x")]
    call.__signature__ = inspect.Signature([*usual, inspect.Parameter(name, kind, default=default)])
    call.__name__ = "__call__"
    return type("Net", (nn.Module,), {"__call__": nn.compact(call)})()


class Attribute(nn.Module):
    training: bool

    @nn.compact
    def __call__(self, x):
        return body(x, self.training)


class Either(nn.Module):
    deterministic: bool | None = None

    @nn.compact
    def __call__(self, x, deterministic=None):
        return body(x, not nn.merge_param("deterministic", self.deterministic, deterministic))


@dataclasses.dataclass(frozen=True)
class Config:
    deterministic: bool = False


class Configured(nn.Module):
    config: Config

    @nn.compact
    def __call__(self, x):
        return body(x, not self.config.deterministic)


class Wrapper(nn.Module):
    @nn.compact
    def __call__(self, x, **options):
        return nn.remat(Either)()(x, **options)


MODELS = {
    **{
        f"{name}={default}": with_keyword(name, in_training, default)
        for name, in_training in FLAGS.items()
        for default in (True, False)
    },
    "no default": with_keyword("inference", False, inspect.Parameter.empty),
    "attribute on": Attribute(True),
    "attribute off": Attribute(False),
    "either, unset": Either(),
    "either, set": Either(False),
    "config": Configured(Config()),
    "wrapper": Wrapper(),
    "sequence": nn.Sequential([nn.BatchNorm(True, momentum=0.5, epsilon=0), nn.Dropout(0.5)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_statistics_move_in_training_and_are_used_in_evaluation(name):
    model, optimizer = MODELS[name], optax.sgd(0.0)
    state = init_state(KEY, model, optimizer, ROWS)
    state, _ = train_step(KEY, model, optimizer, state, Batch.of(ROWS, LABELS, 3))
    expected = (ROWS - ROWS.mean(0) / 2) / np.sqrt((1 + ROWS.var(0)) / 2)
    np.testing.assert_allclose(jt.as_classifier(model, state.variables)(ROWS), expected, atol=1e-5)


def test_any_stream_is_fresh_at_each_step_and_any_collection_is_kept():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            draws, count = (
                self.variable("log", "draws", jax.numpy.zeros, (4, 2)),
                self.variable("counts", "steps", jax.numpy.int32, 0),
            )
            self.sow("losses", "size", x.sum())
            if train:
                pair = [jax.random.uniform(self.make_rng(name)) for name in ("noise", "drop_path")]
                draws.value = draws.value.at[count.value].set(pair)
                count.value += 1
            return nn.Dense(3)(x)

    variables = jt.train(KEY, Net(), ROWS, LABELS, jt.Recipe(epochs=2, batch_size=4))
    assert variables["counts"]["steps"] == 4
    assert len(np.unique(variables["log"]["draws"])) == 8


def test_a_mode_that_cannot_be_set_is_named():
    with pytest.raises(ValueError, match=r"every BatchNorm.*learning"):
        jt.train(KEY, with_keyword("learning", True, False), ROWS, LABELS, jt.Recipe())
    model = with_keyword("learning", True, True)
    variables = model.init(KEY, ROWS)
    with pytest.raises(ValueError, match="changes its variables in evaluation"):
        jt.as_classifier(model, variables)(ROWS)
    np.testing.assert_allclose(jt.as_classifier(model, variables, learning=False)(ROWS), ROWS)

    class Noisy(nn.Module):
        def __call__(self, x):
            return x + jax.random.normal(self.make_rng("noise"), x.shape)

    with pytest.raises(ValueError, match=r"random numbers.*randomized"):
        jt.as_classifier(Noisy(), {})(ROWS)


def test_frozen_statistics_can_be_fine_tuned_but_not_trained_from_scratch():
    class Frozen(nn.Module):
        @nn.compact
        def __call__(self, x):
            return body(x, False)

    with pytest.raises(ValueError, match="every BatchNorm"):
        start(KEY, Frozen(), ROWS, jt.Recipe())
    assert start(KEY, Frozen(), ROWS, jt.Recipe(), Frozen().init(KEY, ROWS)).step == 0


def test_nnx_flags_are_set_and_a_random_model_is_refused():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)

    class Net(nnx.Module):
        def __init__(self, noise=0):
            self.rngs, self.is_training, self.noise = nnx.Rngs(0), True, noise
            self.norm = nnx.BatchNorm(3, epsilon=0, rngs=self.rngs)
            self.dropout = nnx.Dropout(0.5, rngs=self.rngs)

        def __call__(self, x, inference=False, unusual=True):
            x = self.norm(x, use_running_average=not unusual)
            x = self.dropout(x, deterministic=not unusual) + self.is_training + (not inference)
            return x + jax.random.normal(self.rngs.noise(), x.shape) if self.noise else x

    model = Net()
    np.testing.assert_allclose(jt.predict(jt.as_classifier(model), ROWS), ROWS, atol=1e-6)
    assert model.is_training and model.dropout.rate == 0.5 and type(model.norm) is nnx.BatchNorm
    with pytest.raises(ValueError, match="random numbers"):
        jt.as_classifier(Net(noise=1))(ROWS)
    with pytest.raises(TypeError, match="Linen"):
        jt.train(KEY, model, ROWS, LABELS, jt.Recipe())
