"""Arrays as users have them, through every public function that takes images or labels."""

import inspect
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt import backdoor_defences as bd
from jaxtilt.core.images import checked

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(0, 256, (64, 6, 6, 1), np.uint8)
FLOATS = BYTES / np.float32(255)
WEIGHTS = RANDOM.standard_normal((36, 3), np.float32)
WEIGHTS -= WEIGHTS.mean(0)
LABELS = (FLOATS.reshape(64, 36) @ WEIGHTS).argmax(1).astype(np.int32)
MODULE = jt.models.Linear(classes=3)
VARIABLES = {"params": {"Dense_0": {"kernel": WEIGHTS, "bias": np.zeros(3, np.float32)}}}
MODEL = jt.as_classifier(MODULE, VARIABLES)
BASIS = jt.Basis(np.full(36, 0.5, "f"), np.eye(36, dtype="f"), np.geomspace(1, 1e-4, 36, dtype="f"))
SIGNAL = jt.Backdoor(jnp.full((6, 6, 1), 1 / 6), jnp.float32(0.5), jnp.float32(3))
RECIPE = jt.Recipe(epochs=1, batch_size=64)
PGD = jt.attacks.pgd(0.1, steps=2)
PAIRS = np.random.default_rng(1).permutation(64)

# Each takes images x, labels y, or both.
CALLS = {
    "as_classifier": lambda x: MODEL(x),
    "predict": lambda x: jt.predict(MODEL, x),
    "accuracy": lambda x, y: jt.accuracy(MODEL, x, y),
    "calibrate": lambda x: jt.calibrate(MODEL, x)(FLOATS),
    "to_uint8": lambda x: jt.to_uint8(x),
    "fit_pca": lambda x: jt.fit_pca(x).variances,
    "project": lambda x: BASIS.project(x),
    "layer_inputs": lambda x: jt.layer_inputs(MODULE, VARIABLES, "Dense_0", x),
    "image_patches": lambda x: jt.image_patches(x, 2),
    "mirror_image": lambda x: jt.mirror_image(WEIGHTS[:, 0], 0.0, x),
    "distance": lambda x: jt.norms.distance(x, FLOATS[PAIRS]),
    "changed_pixels": lambda x: jt.norms.changed_pixels(x, FLOATS[PAIRS]),
    "encode": lambda x: jt.stego.encode(BASIS, x, x, 4.0, 2),
    "decode": lambda x: jt.stego.decode(BASIS, x, 4.0, 2),
    "make_backdoor": lambda x: jt.make_backdoor(BASIS, x[0], x).epsilon,
    "corrupt": lambda x: SIGNAL.corrupt(x),
    "response": lambda x: SIGNAL.response(x),
    "bake": lambda x, y: jt.to_uint8(jt.bake(KEY, SIGNAL, x, y, 0.1, 0)[0]),
    "badnets": lambda x: bd.badnets((6, 6, 1)).corrupt(x),
    "blended": lambda x: bd.blended(x[0]).added,
    "energy_scan": lambda x: bd.energy_scan(BASIS, x).scores,
    "signal_scan": lambda x, y: bd.signal_scan(BASIS, x, y).scores,
    "strip": lambda x: bd.strip(KEY, MODEL, x, x, overlays=1).scores,
    "spectral_signatures": lambda y: bd.spectral_signatures(FLOATS[:, 0, :, 0], y).scores,
    "activation_clustering": lambda y: bd.activation_clustering(FLOATS[:, 0, :, 0], y).scores,
    "fine_prune": lambda x, y: bd.fine_prune(KEY, MODULE, VARIABLES, "Dense_0", x, y, RECIPE),
    "reduce_bits": lambda x: jt.transforms.reduce_bits(x),
    "jpeg": lambda x: jt.transforms.jpeg(x),
    "gaussian_noise": lambda x: jt.transforms.gaussian_noise(KEY, x),
    "resize_and_pad": lambda x: jt.transforms.resize_and_pad(KEY, x),
    "augment": lambda x: jt.to_uint8(jt.training.augment(KEY, x)),
    "train": lambda x, y: jt.train(KEY, MODULE, x, y, RECIPE),
    "other_classes": lambda y: jt.other_classes(KEY, y, 3),
    "attack": lambda x, y: jt.attack(KEY, PGD, MODEL, x, jt.untargeted(y)).images,
    "perturb": lambda x, y: jt.perturb(KEY, PGD, MODEL, x, jt.untargeted(y)).images,
    "pgd_losses": lambda x, y: jt.defences.pgd_losses(KEY, MODEL, x, y, epsilon=0.1, steps=[2]),
    "sensitivity": lambda x: jt.defences.sensitivity(MODEL, x),
    "evaluate": lambda x, y: jt.evaluate(KEY, MODEL, x, y, "linf", 0.02).images,
    "diagnose": lambda x, y: [
        check.numbers
        for check in jt.diagnose(KEY, MODEL, x, y, epsilon=0.02, steps=5, queries=10).checks
    ],
    "audit_model": lambda x: jt.audit_model(MODEL, x, BASIS).spectrum,
    "strongest_tilt": lambda x, y: (
        jt.strongest_tilt(
            MODULE, VARIABLES, "Dense_0", BASIS, x, y, loss=0.9, d=[2], distance=lambda model: 1.0
        ).k
    ),
}


def takes(name):
    return inspect.signature(CALLS[name]).parameters


def call(name, x, y):
    given = {"x": x, "y": y}
    return CALLS[name](*(given[argument] for argument in takes(name)))


def taking(argument, but=""):
    return [name for name in CALLS if argument in takes(name) and name not in but.split()]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def assert_same(found, expected):
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        one, other = np.asarray(one, float).ravel(), np.asarray(other, float).ravel()
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    np.save(file := tmp_path_factory.mktemp("arrays") / "images.npy", FLOATS)
    return np.load(file, mmap_mode="r")


SLOW = {"diagnose", "evaluate", "pgd_losses", "fine_prune", "strongest_tilt"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in CALLS]
)
def test_every_form_gives_the_clean_result(name, mapped):
    expected = call(name, FLOATS, LABELS)
    images = [
        *(BYTES, BYTES.astype(np.int64), jnp.asarray(BYTES, jnp.int32), list(BYTES)),
        *(BYTES / 255, jnp.asarray(FLOATS), FLOATS.tolist(), read_only(FLOATS), mapped),
        *(np.asfortranarray(FLOATS), FLOATS[::-1].copy()[::-1]),
    ]
    labels = [LABELS[:, None], LABELS.astype(float), LABELS.astype(np.uint8), LABELS.tolist()]
    for x, y in zip(images, itertools.cycle([*labels, jnp.asarray(LABELS)])):
        assert_same(call(name, x, y), expected)


# Each new type or shape is compiled, so these two take one call of each kind.
@pytest.mark.parametrize("name", ["predict", "fit_pca", "decode", "corrupt", "train"])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_is_taken_at_its_exact_values(name, dtype):
    images = FLOATS.astype(dtype)
    assert_same(call(name, images, LABELS), call(name, images.astype(np.float32), LABELS))


@pytest.mark.parametrize("name", ["predict", "fit_pca", "decode", "train"])
@pytest.mark.parametrize("shape", [(64, 6, 6), (64, 36)])
def test_grey_images_need_no_channel_axis_and_may_be_flat(name, shape):
    assert_same(call(name, FLOATS.reshape(shape), LABELS), call(name, FLOATS, LABELS))


def test_a_rounding_error_past_white_is_forgiven():
    assert jt.to_uint8(checked(np.float32([[-1e-7, 1 + 2e-7]]))).tolist() == [[0, 255]]


# These are plain geometry or the model itself, and hold for points outside [0, 1] as well.
ANY_FLOATS = "as_classifier project mirror_image distance changed_pixels"
FEATURES = "spectral_signatures activation_clustering"


@pytest.mark.parametrize(
    ("images", "cause", "but"),
    [
        (FLOATS * 255, "divide by 255", ANY_FLOATS),
        (FLOATS * 2 - 1, "normalise inside the classifier", ANY_FLOATS),
        (np.where(BYTES < 30, np.nan, FLOATS), "NaN", ANY_FLOATS),
        (BYTES * np.uint16(257), "integers from", ""),
        (BYTES.astype(str), "uint8 or floats", ""),
        ([*FLOATS[1:], FLOATS[0, 1:]], r"\(5, 6, 1\) and some \(6, 6, 1\)", "blended fit_pca"),
        (FLOATS.transpose(0, 3, 1, 2), "channels first|shape", f"{ANY_FLOATS} to_uint8"),
        (FLOATS[0], r"one image|6 images|\b6, 1\)", f"{ANY_FLOATS} to_uint8 blended"),
    ],
    ids=["255", "normalised", "nan", "16-bit", "text", "sizes", "channels first", "one image"],
)
def test_ambiguous_images_are_refused_with_the_cause(images, cause, but):
    assert not silent(taking("x", but), images, LABELS, cause)


@pytest.mark.parametrize(
    ("labels", "cause", "but"),
    [
        (np.eye(3)[LABELS], "one class per image", ""),
        (LABELS + 0.5, "whole numbers", ""),
        (LABELS[1:], "63", "other_classes"),
        (LABELS + 1, "has 3 classes", "other_classes bake signal_scan " + FEATURES),
    ],
    ids=["one-hot", "fractions", "too few", "from 1"],
)
def test_ambiguous_labels_are_refused_with_the_cause(labels, cause, but):
    assert not silent(taking("y", but), FLOATS, labels, cause)


def test_batches_of_two_shapes_have_no_distance():
    assert not silent(["distance", "changed_pixels"], FLOATS[0], LABELS, "shape")


def silent(names, images, labels, cause):
    """What the calls that do not name the cause do instead."""
    assert len(names) > 1
    found = dict.fromkeys(names, "accepted")
    for name in names:
        try:
            call(name, images, labels)
        except Exception as error:
            found[name] = repr(error)
            if isinstance(error, ValueError | TypeError) and re.search(cause, str(error)):
                del found[name]
    return "\n".join(f"{name}: {what}" for name, what in found.items())
