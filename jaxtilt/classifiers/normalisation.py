"""Noticing that an imported model is given its images in another form than it was trained on.

Such a model is inaccurate, and looks very fragile. Its own answers show which usual form fits.
"""

import itertools
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import Classifier, as_model
from jaxtilt.classifiers.prediction import SMALLEST_BATCH
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core.batching import map_batches
from jaxtilt.core.images import as_float
from jaxtilt.core.labels import labelled
from jaxtilt.core.shapes import Images, ImagesLike, LabelsLike
from jaxtilt.importers.onnx.inputs import InputSettings
from jaxtilt.importers.onnx.module import ImportedNet

Pixels = Float[np.ndarray, "batch rows columns channels"]

# Pairs of a mean and a deviation, for pixels in [0, 1].
ANY_IMAGES = (
    ((0.0,), (1.0,)),
    ((0.5,), (0.5,)),  # To [-1, 1], as Inception, MobileNet and ViT have it.
    ((0.0,), (1 / 255,)),  # From 0 to 255.
    ((0.5,), (1.0,)),
)
GREY_IMAGES = (
    ((0.1307,), (0.3081,)),  # MNIST
    ((0.286,), (0.353,)),  # Fashion-MNIST
)
COLOUR_IMAGES = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),  # CIFAR-10
    ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),  # CIFAR-10, with widely copied deviations
    ((0.4076, 0.458, 0.485), (1 / 255,)),  # Caffe's ImageNet, from blue to red
)

SAMPLE = 256
# Every form is tried on this many of the wrongly classified images, and the best on all.
SCREENED, FINALISTS = 32, 4
# A form fits far better if it removes this share of the errors, which are at least this share of
# the images, and if its gain is this many standard deviations in a sign test.
ERRORS_REMOVED, LEAST_GAIN, CLEAR_GAIN = 0.3, 0.05, 2.5
COST_OF_A_CHANGE = 0.02
# An accuracy is near chance within this share of the way from chance to 100%, on enough images.
NEAR_CHANCE, FEWEST_IMAGES = 0.1, 10


class InputWarning(UserWarning):
    """An imported model seems to need another normalisation or channel order."""


def input_advice(
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike,
    *,
    traced: Snapshot | None = None,
) -> str | None:
    """What to change, if an imported model's accuracy shows that it gets the wrong input.

    Usual normalisations, the images' own mean and deviation, and the other channel order are tried
    on a sample. The advice names the settings under which the model is far more accurate, or else
    says that it is near chance. It is None if neither holds, or if the model is not an import.

    Args:
        classifier: any classifier.
        images, labels: with the model's own order of classes.
        traced: the classifier's snapshot for one image, if the caller has taken it already.
    """
    images, labels = labelled(images, labels)
    model = as_model(classifier, images.shape[1:])
    if model is None or not isinstance(model.module, ImportedNet) or not len(images):
        return None
    rows = np.random.default_rng(0).permutation(len(images))[:SAMPLE]
    pixels = np.asarray(as_float(images[rows])).reshape(len(rows), *images.shape[1:3], -1)
    labels, given = np.asarray(labels)[rows], model.module.settings
    traced = traced or snapshot(classifier, images.shape[1:], derivatives=False)

    def correct(settings: InputSettings, which: slice | np.ndarray) -> Bool[np.ndarray, " batch"]:
        inputs = _as_if(settings, given, pixels[which]).reshape(-1, *images.shape[1:])
        return _answers(traced, inputs) == labels[which]

    before = correct(given, slice(None))
    wrong = np.flatnonzero(~before)
    needed = max(ERRORS_REMOVED * len(wrong), LEAST_GAIN * len(labels), CLEAR_GAIN**2)
    if len(wrong) >= needed:
        mended = {form: correct(form, wrong[:SCREENED]).mean() for form in _forms(given, pixels)}
        finalists = sorted(mended, key=lambda form: -_merit(form, given, mended[form]))[:FINALISTS]
        hopeful = [form for form in finalists if mended[form] >= ERRORS_REMOVED]
        results = {form: correct(form, slice(None)) for form in hopeful} | {given: before}
        best = max(results, key=lambda form: _merit(form, given, results[form].mean()))
        after = results[best]
        gain, changed = after.sum() - before.sum(), (after != before).sum()
        if gain >= max(needed, CLEAR_GAIN * np.sqrt(changed)):
            return (
                f"The model gets {before.mean():.0%} of {len(labels)} images right, but "
                f"{after.mean():.0%} with {_described(best, given)}. Give these settings to "
                "load_model, import_model or the command; without them it looks more fragile "
                "than it is."
            )
    chance = 1 / traced.classes
    if len(labels) >= FEWEST_IMAGES and before.mean() <= chance + NEAR_CHANCE * (1 - chance):
        return (
            f"The model gets {before.mean():.0%} of {len(labels)} images right, which is near "
            "chance, and no usual normalisation or channel order does much better. Check its mean "
            "and std, and that these are its data and its order of classes."
        )
    return None


def _forms(given: InputSettings, pixels: Pixels) -> Iterator[InputSettings]:
    """The settings to try."""
    is_colour = pixels.shape[-1] == 3
    orders = (given.bgr, not given.bgr) if is_colour else (False,)
    layouts = [None] if given.channels_first is None else [True, False]
    for first, bgr in itertools.product(layouts, orders):
        seen = pixels[..., ::-1] if bgr else pixels
        mean, std = seen.mean((0, 1, 2), np.float64), seen.std((0, 1, 2), np.float64).clip(0.01)
        own = tuple(mean.round(3).tolist()), tuple(std.round(3).tolist())
        usual = [*ANY_IMAGES, *(COLOUR_IMAGES if is_colour else GREY_IMAGES), own]
        for centre, scale in [(given.mean, given.std), *([] if given.eight_bit else usual)]:
            form = given._replace(mean=centre, std=scale, bgr=bgr, channels_first=first)
            if form != given:
                yield form


def _as_if(wanted: InputSettings, given: InputSettings, pixels: Pixels) -> Pixels:
    """The images that make a model with the `given` settings act as one with those `wanted`."""
    count, rows, columns, channels = pixels.shape
    x = ((pixels[..., ::-1] if wanted.bgr else pixels) - wanted.mean) / wanted.std
    if wanted.channels_first and not given.channels_first:
        x = x.transpose(0, 3, 1, 2).reshape(pixels.shape)
    elif given.channels_first and not wanted.channels_first:
        x = x.reshape(count, channels, rows, columns).transpose(0, 2, 3, 1)
    x = x * given.std + given.mean
    return (x[..., ::-1] if given.bgr else x).astype(np.float32)


def _merit(form: InputSettings, given: InputSettings, accuracy: float) -> float:
    """Of forms that are about as accurate, the one that changes the fewest settings is best."""
    return accuracy - COST_OF_A_CHANGE * sum(a != b for a, b in zip(form, given, strict=True))


def _described(form: InputSettings, given: InputSettings) -> str:
    """Every setting that is not the default or not as given, as the command takes it."""
    words = []
    for name in ("mean", "std", "bgr", "channels_first"):
        value, default = getattr(form, name), InputSettings._field_defaults[name]
        if value == getattr(given, name) and (value == default or name == "channels_first"):
            continue
        if isinstance(value, tuple):
            value = "[" + ",".join(f"{number:.6g}" for number in value) + "]"
        words.append(f"{name}={value}")
    return " ".join(words)


def _answers(model: Snapshot, images: Pixels) -> Int[np.ndarray, " batch"]:
    """`predict`, for values outside [0, 1] too. Whole batches keep to one compiled program."""
    size = 2 * SMALLEST_BATCH
    filled = np.resize(images, (max(len(images), size), *images.shape[1:]))
    return map_batches("checking the input", size, partial(_classes, model), filled)[: len(images)]


@programs.jit
def _classes(model: Snapshot, _rows: jax.Array, images: Images) -> Int[jax.Array, " batch"]:
    return model(images).argmax(-1)
