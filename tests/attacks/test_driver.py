"""The driver: what it spends, what it compiles, and how `attack` and `perturb` agree."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks import Status

KEY = jax.random.key(0)
random = np.random.default_rng(0)
WEIGHTS = random.normal(size=(2, 16, 16)).astype(np.float32)
IMAGES = random.random((12, 4, 4, 1)).astype(np.float32)
PGD = attacks.pgd(0.04, steps=8)


def network(weights, images):
    return jnp.tanh((images.reshape(len(images), -1) - 0.5) @ weights[0]) @ weights[1, :, :3]


def brightness(threshold, images):
    return images.mean((1, 2, 3)) - threshold


def grey(levels):
    return np.broadcast_to(np.float32(levels)[:, None, None, None], (len(levels), 4, 4, 1))


MODEL = Partial(network, WEIGHTS)
LABELS = np.asarray(MODEL(IMAGES)).argmax(1)
GOAL = jt.untargeted(LABELS)


def assert_same(first, second):
    chex.assert_trees_all_close(jax.device_get(first), jax.device_get(second), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def usual():
    outcome = jt.attack(KEY, PGD, MODEL, IMAGES, GOAL)
    assert 0 < outcome.success.sum() < len(IMAGES)
    return outcome


def test_no_gradient_is_spent_on_a_finished_example():
    passes = []

    @jax.custom_vjp
    def counted(x):
        return x

    def backward(x, gradient):
        jax.debug.callback(passes.append, x.sum())
        return (gradient,)

    counted.defvjp(lambda x: (x, x), backward)
    # Image i needs `needed[i]` steps of 0.01, and one more for the driver to see the success.
    needed = np.array([1, 30, 2, 1, 3, 30, 1, 2, 30, 1, 2, 30])
    method, images = attacks.bim(0.5, steps=50, step_size=0.01), grey(0.505 - needed / 100)
    goal = jt.untargeted(0 * needed)
    outcome = jt.attack(
        KEY, method, lambda x: brightness(0.5, counted(x)), images, goal, batch_size=1
    )
    jax.effects_barrier()
    assert outcome.steps.tolist() == outcome.gradients.tolist() == (needed + 1).tolist()
    assert len(passes) == outcome.gradients.sum()


@pytest.mark.parametrize("run", [jt.attack, jt.perturb])
def test_new_weights_settings_and_goals_compile_nothing(run, compilations):
    def model(weights):
        return Partial(lambda weights, x: network(weights, x) + 0.5, weights)

    run(KEY, PGD, model(WEIGHTS), IMAGES, GOAL)
    method = attacks.pgd(0.2, steps=3, step_size=0.1, random_start=0.5)
    goal, key = jt.untargeted(LABELS[::-1], margin=1.0), jax.random.key(1)
    assert compilations
    compilations.clear()
    run(key, method, model(2 * WEIGHTS), 1 - IMAGES, goal)
    assert not compilations


def test_perturb_equals_attack_also_under_jit(usual):
    assert_same(jt.perturb(KEY, PGD, MODEL, IMAGES, GOAL), usual)

    @jax.jit
    @chex.assert_max_traces(1)
    def traced(epsilon, weights, images, labels):
        method = attacks.pgd(epsilon, steps=8)
        return jt.perturb(KEY, method, Partial(network, weights), images, jt.untargeted(labels))

    assert_same(traced(0.04, WEIGHTS, IMAGES, LABELS), usual)
    assert traced(1.0, WEIGHTS, IMAGES, LABELS).success.all()


def test_perturb_maps_over_epsilon(usual):
    def sweep(epsilon):
        return jt.perturb(KEY, attacks.pgd(epsilon, steps=8), MODEL, IMAGES, GOAL)

    outcomes = jax.vmap(sweep)(jnp.array([0, 0.04]))
    np.testing.assert_array_equal(outcomes.images[0], IMAGES)
    assert_same(jax.tree.map(lambda x: x[1], outcomes), usual)


def test_perturb_runs_under_pmap(usual):
    def shard(images, labels):
        return jt.perturb(KEY, PGD, MODEL, images, jt.untargeted(labels))

    assert_same(jax.tree.map(lambda x: x[0], jax.pmap(shard)(IMAGES[None], LABELS[None])), usual)


def test_no_gradient_flows_through_perturb():
    def loss(weights):
        model = Partial(network, weights)
        return jt.perturb(KEY, PGD, model, IMAGES, jt.max_loss(LABELS)).images.sum()

    assert not jax.grad(loss)(WEIGHTS).any()


def test_the_key_decides_the_random_start_and_differs_between_images():
    method, twins = attacks.pgd(0.04, steps=8, step_size=0), IMAGES[[0] * 12]
    goal = jt.untargeted(LABELS[[0] * 12], margin=100.0)
    first, again, other = (
        jt.attack(jax.random.key(seed), method, MODEL, twins, goal).images for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 24


def test_more_images_than_one_table_holds():
    levels = np.linspace(0.2, 0.8, 1300)
    goal = jt.untargeted(np.zeros(1300, int))
    outcome = jt.attack(KEY, attacks.bim(0.1), Partial(brightness, 0.5), grey(levels), goal)
    np.testing.assert_array_equal(outcome.success, levels > 0.4)
    np.testing.assert_array_equal(outcome.status == Status.ALREADY_MET, levels > 0.5)
    np.testing.assert_allclose(outcome.images.mean((1, 2, 3))[:400], levels[:400] + 0.1, 1e-5)


@pytest.mark.parametrize("run", [jt.attack, jt.perturb])
def test_no_images(run):
    outcome = run(KEY, PGD, MODEL, IMAGES[:0], jt.untargeted(LABELS[:0]))
    assert outcome.images.shape == (0, 4, 4, 1) and outcome.logits.shape == (0, 3)


def test_uint8_images_are_the_same_as_their_floats():
    levels = (IMAGES * 255).astype(np.uint8)
    assert_same(*(jt.attack(KEY, PGD, MODEL, x, GOAL) for x in (levels, levels / 255)))


@pytest.mark.parametrize("run", [jt.attack, jt.perturb])
def test_where_skips_images_and_changes_no_other(run, usual):
    where = np.arange(12) % 3 == 1
    outcome = jax.device_get(run(KEY, PGD, MODEL, IMAGES, GOAL, where=where))
    assert_same(*(jax.tree.map(lambda x: x[where], one) for one in (outcome, usual)))
    np.testing.assert_array_equal(outcome.images[~where], IMAGES[~where])
    assert (outcome.status[~where] == Status.SKIPPED).all()
    assert not outcome.success[~where].any() and not outcome.gradients[~where].any()


@pytest.mark.parametrize(
    ("method", "most"),
    [(attacks.bim(0.2, steps=20, step_size=0.01), 0.61), (attacks.deepfool(), 0.7)],
)
def test_the_judge_decides_when_to_stop_and_who_succeeded(method, most):
    stand_in, judge = Partial(brightness, 0.5), Partial(brightness, 0.6)
    images, goal = grey([0.455, 0.555, 0.65]), jt.untargeted([0, 0, 0])
    outcome = jt.attack(KEY, method, stand_in, images, goal, judge=judge)
    assert outcome.status.tolist() == [Status.SUCCESS, Status.SUCCESS, Status.ALREADY_MET]
    assert ((outcome.images[:2] > 0.6) & (outcome.images[:2] < most)).all()
    np.testing.assert_allclose(outcome.logits[:, 1], judge(outcome.images), atol=1e-6)
    hopeless = jt.attack(KEY, method, stand_in, images, goal, judge=Partial(brightness, 2.0))
    assert not hopeless.success.any()


def test_max_loss_goes_on_past_the_first_success():
    method = attacks.pgd(0.2, steps=8)
    early, full = (jt.attack(KEY, method, MODEL, IMAGES, g) for g in (GOAL, jt.max_loss(LABELS)))
    assert early.success.all() and full.success.all() and (full.steps == 8).all()
    assert (GOAL.loss(full.logits) >= GOAL.loss(early.logits)).all()
    assert GOAL.loss(full.logits).mean() > 2 * GOAL.loss(early.logits).mean()
    inside = jax.jit(lambda x: jt.perturb(KEY, method, MODEL, x, jt.max_loss(LABELS)).images)
    np.testing.assert_allclose(inside(IMAGES), full.images, atol=1e-6)


def test_max_loss_keeps_the_best_point_and_not_the_last():
    def peaked(images):
        return -jnp.abs(images.mean((1, 2, 3)) - 0.58)

    # The search goes 0.5, 0.55, 0.6, 0.55.
    method = attacks.bim(0.2, steps=3, step_size=0.05)
    outcome = jt.perturb(KEY, method, peaked, grey([0.5]), jt.max_loss([0]))
    np.testing.assert_allclose(outcome.images, 0.6, rtol=1e-6)


def test_max_loss_with_soft_labels_raises_the_divergence():
    clean = jax.nn.softmax(MODEL(IMAGES))

    def divergence(method):
        logits = jt.perturb(KEY, method, MODEL, IMAGES, jt.max_loss(clean)).logits
        return (clean * (jnp.log(clean) - jax.nn.log_softmax(logits))).sum(-1).mean()

    assert divergence(PGD) > 5 * divergence(attacks.pgd(0.04, steps=8, step_size=0)) > 0


def test_confidence_and_margin_are_met():
    method, targets = attacks.pgd(1.0, steps=40, step_size=0.03), (LABELS + 1) % 3
    outcome = jt.attack(KEY, method, MODEL, IMAGES, jt.targeted(targets, 0.99, margin=0.0))
    assert outcome.success.all()
    assert (jax.nn.softmax(MODEL(outcome.images))[np.arange(12), targets] >= 0.99).all()
    logits = jt.attack(KEY, method, MODEL, IMAGES, jt.untargeted(LABELS, margin=3.0)).logits
    assert (logits.max(1) - logits[np.arange(12), LABELS] >= 3).all()


def test_a_traced_call_flags_a_class_that_the_model_lacks():
    traced = jax.jit(lambda labels: jt.perturb(KEY, PGD, MODEL, IMAGES, jt.untargeted(labels)))
    outcome = traced(jnp.asarray(LABELS).at[2].set(3).at[5].set(-1))
    assert np.flatnonzero(outcome.status == Status.INVALID_INPUT).tolist() == [2, 5]
    assert not outcome.success[2] and not outcome.success[5]
    np.testing.assert_array_equal(outcome.images[2], IMAGES[2])


def test_attack_inside_a_trace_points_to_perturb():
    with pytest.raises(TypeError, match="perturb"):
        jax.jit(lambda x: jt.attack(KEY, PGD, MODEL, x, GOAL))(IMAGES)


@pytest.mark.parametrize("run", [jt.attack, jt.perturb])
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"key": 0}, TypeError, "random key"),
        ({"method": attacks.pgd}, TypeError, "method must be an attack"),
        ({"classifier": None}, TypeError, "callable"),
        ({"classifier": lambda x: x}, ValueError, "logits of shape"),
        ({"images": IMAGES * 255}, ValueError, "divide by 255"),
        ({"images": IMAGES.astype(int)}, TypeError, "uint8 or floats"),
        ({"images": IMAGES[:5]}, ValueError, "5 images but 12"),
        ({"goal": LABELS}, TypeError, "untargeted"),
        ({"goal": jt.targeted(0 * LABELS + 3)}, ValueError, "has 3 classes"),
        ({"goal": jt.max_loss(LABELS), "method": attacks.deepfool()}, ValueError, "epsilon"),
        ({"where": np.arange(12)}, ValueError, "12 booleans"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"eight_bit": True}, ValueError, "8-bit"),
    ],
)
def test_bad_arguments_name_their_cause(run, change, error, words):
    arguments = {"key": KEY, "method": PGD, "classifier": MODEL, "images": IMAGES, "goal": GOAL}
    with pytest.raises(error, match=words):
        run(**arguments | change)
