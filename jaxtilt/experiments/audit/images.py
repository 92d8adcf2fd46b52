"""The images of an audit: those that show what is natural, and those to measure on."""

import math

import numpy as np

from jaxtilt.auditing.gradients import FEWEST_IMAGES, MOST_DIMENSIONS
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.audit.settings import Config
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.fitting import fit_pca

# A backdoor is found and removed with so many training images. Below the next number, the test
# images have to help.
BACKDOOR_IMAGES, FEW_IMAGES = 2000, 100


def audit_data(config: Config) -> Dataset:
    """The data set, or the unlabelled images as one without classes."""
    dataset = config.dataset() if config.images is None else _unlabelled(config, config.images)
    if len(dataset.test.labels) < FEWEST_IMAGES:
        raise ValueError(
            f"An audit measures on at least {FEWEST_IMAGES} images, and {dataset.name} gives "
            f"{len(dataset.test.labels)}; take more from the training set: data.hold_out=128."
        )
    return dataset


def image_basis(dataset: Dataset) -> tuple[Basis, bool]:
    """`fitted_basis`, or for large images a separable one, for which a few of them are enough."""
    if dataset.train.images[0].size <= MOST_DIMENSIONS:
        return fitted_basis(dataset)
    return fit_pca(dataset.train.images, separable=True), False


def backdoor_examples(dataset: Dataset) -> Split:
    """The clean examples with which a backdoor is found and removed."""
    few = dataset.limit(train=BACKDOOR_IMAGES, test=FEW_IMAGES)
    if len(few.train.labels) >= FEW_IMAGES:
        return few.train
    return Split(*map(np.concatenate, zip(few.train, few.test, strict=True)))


def to_give(config: Config, training_images: int) -> int:
    """How many images the user has to give, for so many to be training images."""
    if config.images is None:
        return training_images
    return training_images + _held(math.ceil(training_images * 4 / 3))


def _unlabelled(config: Config, path: str) -> Dataset:
    images = config.read_images(path)
    if len(images) < 2 * FEWEST_IMAGES:
        raise ValueError(
            f"An audit needs at least {2 * FEWEST_IMAGES} images; {path} has {len(images)}."
        )
    everything = Split(images, np.zeros(len(images), np.int32))
    held = config.data.hold_out or _held(len(images))
    dataset = Dataset(path, everything, everything, ()).hold_out(held)
    return dataset.limit(config.data.max_train, config.data.max_test)


def _held(count: int) -> int:
    """How many of the unlabelled images are kept out of the basis, to measure on."""
    return min(max(count // 4, FEWEST_IMAGES), 1000)
