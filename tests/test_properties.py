"""What must hold for any input, tried on seeded random ones. The seeds share their shapes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from PIL import Image

import jaxtilt as jt
from jaxtilt import norms

KEY = jax.random.key(0)
ORDERS = {"l0": 0, "l2": 2, "linf": np.inf}


@pytest.fixture(params=range(8))
def random(request):
    return np.random.default_rng(request.param)


def pixels(random, *shape):
    """A third of them lie on the box's faces."""
    return random.uniform(-0.25, 1.25, shape).clip(0, 1).astype(np.float32)


def test_distances_are_metrics_in_the_usual_order(random):
    a, b, c = pixels(random, 3, 50, 6)
    for norm in norms.NORMS:
        direct = norms.distance(a, b, norm)
        assert not norms.distance(a, a, norm).any()
        np.testing.assert_array_equal(direct, norms.distance(b, a, norm))
        assert (direct <= norms.distance(a, c, norm) + norms.distance(c, b, norm) + 1e-6).all()
    l0, l2, linf = (np.asarray(norms.distance(a, b, norm)) for norm in ORDERS)
    assert (linf <= l2 + 1e-6).all() and (l2 <= np.sqrt(l0) * linf + 1e-6).all()


def test_projections_find_the_nearest_allowed_point(random):
    origin, moved = pixels(random, 6), random.uniform(-1, 2, 6).astype(np.float32)
    radius, count = np.float32(random.uniform(0, 0.5)), random.integers(0, 7)
    nearest = moved.clip((origin - radius).clip(0), (origin + radius).clip(max=1))
    np.testing.assert_allclose(norms.project(moved, origin, "linf", radius), nearest, atol=1e-6)

    masks = [mask for mask in itertools.product([0, 1], repeat=6) if sum(mask) <= count]
    allowed = np.where(masks, moved.clip(0, 1), origin)
    nearest = allowed[np.linalg.norm(allowed - moved, axis=1).argmin()]
    np.testing.assert_array_equal(norms.project(moved, origin, "l0", np.float32(count)), nearest)


def network(weights, images):
    hidden = jnp.tanh((images.reshape(len(images), -1) - 0.5) @ weights[0])
    return hidden @ weights[1, :, :3]


@pytest.mark.parametrize(
    ("make", "norm"),
    [(lambda radius: jt.attacks.bim(radius), "linf"), (lambda _: jt.attacks.deepfool(), "l2")],
    ids=["bim", "deepfool"],
)
def test_the_driver_keeps_its_promises_in_any_order_and_batch(random, make, norm):
    model = Partial(network, random.normal(size=(2, 16, 16)).astype(np.float32))
    images, radius = pixels(random, 12, 4, 4, 1), random.uniform(0.02, 0.1)
    labels = np.array(model(images)).argmax(1)
    labels[0] = (labels[0] + 1) % 3
    method, goal = make(radius), jt.untargeted(labels)
    outcome = jt.attack(KEY, method, model, images, goal, batch_size=3)

    lengths = np.linalg.norm((outcome.images - images).reshape(12, -1), ORDERS[norm], axis=1)
    assert 0 <= outcome.images.min() <= outcome.images.max() <= 1
    assert method.epsilon is None or lengths.max() <= np.float32(radius)
    np.testing.assert_array_equal(outcome.success, model(outcome.images).argmax(1) != labels)
    np.testing.assert_allclose(outcome.distance, np.where(outcome.success, lengths, np.inf), 1e-5)
    assert outcome.distance[0] == 0 and outcome.success[1:].any()

    rows = random.permutation(12)
    other = jt.perturb(KEY, method, model, images[rows], jt.untargeted(labels[rows]))
    np.testing.assert_array_equal(other.success, outcome.success[rows])
    np.testing.assert_allclose(other.images, outcome.images[rows], atol=1e-4)


def test_a_tilt_acts_only_along_the_flat_directions_and_in_proportion_to_k(random):
    components = np.linalg.qr(random.normal(size=(10, 10)))[0].astype(np.float32)
    variances = np.sort(random.lognormal(0, 2, 10).astype(np.float32))[::-1]
    basis, k = jt.Basis(pixels(random, 10), components, variances), random.uniform(5, 50)
    kernel, bias = random.normal(size=(10, 6)).astype("f"), random.normal(size=6).astype("f")
    params = {"Dense_0": {"kernel": kernel, "bias": bias}}
    zero, once, twice = (jt.tilt(params, "Dense_0", basis, n * k, 3)["Dense_0"] for n in range(3))

    images = basis.mean + random.normal(size=(20, 7)) @ components[:, :7].T
    outputs = images @ np.asarray(once["kernel"]) + np.asarray(once["bias"])
    np.testing.assert_allclose(outputs, images @ kernel + bias, atol=1e-3)
    change = np.asarray(once["kernel"] - zero["kernel"])
    np.testing.assert_allclose(twice["kernel"] - once["kernel"], change, atol=1e-3)
    spreads = np.linalg.svd(np.sqrt(variances)[:, None] * components.T @ kernel, compute_uv=False)
    gains = np.linalg.svd(change, compute_uv=False)
    np.testing.assert_allclose(gains, [*k * spreads[:3] / spreads[0], 0, 0, 0], atol=2e-3)


def test_a_folder_and_an_archive_of_the_same_images_are_the_same_data(random, tmp_path):
    channels, names = random.choice([1, 3]), ["ant", "bee 2", "émeu"]
    labels = np.repeat(range(3), random.integers(2, 9, 3))
    images = random.integers(0, 256, (len(labels), *random.integers(5, 12, 2), channels), np.uint8)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "set" / names[label]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image.squeeze()).convert(random.choice(["RGB", "RGBA"]))
        picture.save(folder / f"{number:02}.{random.choice(['png', 'PNG', 'tif'])}")
    stored = [images, images / 255, images.astype(int), np.asfortranarray(images)]
    np.savez(tmp_path / "set.npz", x=stored[random.integers(4)], y=np.array(names)[labels])

    first = jt.data.load("folder", path=tmp_path / "set")
    second = jt.data.load("npz", path=tmp_path / "set.npz")
    assert first.classes == second.classes == tuple(names)
    assert first.fingerprint == second.fingerprint
    np.testing.assert_equal(first.test, second.test)
    truth = {image.tobytes(): label for image, label in zip(images, labels, strict=True)}
    pairs = [*zip(*first.train, strict=True), *zip(*first.test, strict=True)]
    assert {image.tobytes(): label for image, label in pairs} == truth
