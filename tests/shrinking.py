"""What makes every config run in seconds: small stand-ins for the public data, and overrides.

Compilation is most of the cost, so the runs share their shapes and models, and twins divide the
attacks between them.
"""

import struct
from pathlib import Path

import numpy as np
from scipy.io import savemat

from jaxtilt import data

FEW = "data.max_train=500 data.max_test=32 data.max_side=16"
LINEAR = "model=linear " + " ".join(
    f"model.{key}=null" for key in ("channels", "hidden", "dropout", "depth", "width")
)
MLP = "model=mlp model.hidden=[32]"
QUICK_MLP = f"{MLP} recipe.learning_rate=0.01"
PAIRS = f"{LINEAR} attack.images=2 attack.targets=8"
HOT = (
    f"{LINEAR} attack.images=16 temperatures=100 attack.norms=l2 "
    "comparison.images=2 comparison.targets=8 comparison.methods=cw_l2"
)
ROBUST = f"{LINEAR} attack.images=16 landscape.images=2 landscape.restarts=4 landscape.steps=10"
BRISK = "recipe.epochs=12 recipe.batch_size=64 recipe.learning_rate=0.03"
MASKED = f"{LINEAR} attack.images=16 attack.queries=50 defences=saturation epsilon=0.3"
POISON = f"{QUICK_MLP} poison.rate=0.2 signal.epsilon=3 ratios=[0,1]"

WITHOUT_DATA = {"hide", "reveal", "compare"}
_OVERRIDES = {
    "train": QUICK_MLP,
    "paper/train": f"{MLP} recipe.epochs=30",
    "tilt": f"{QUICK_MLP} tilt.k=400",
    "tilt_mlp": QUICK_MLP,
    "paper/svhn_tilt": f"{MLP} attack.eight_bit=false recipe.learning_rate=0.003",
    "tilt_linear": "",
    "paper/mnist_linear": "",
    "pixel_backdoor": QUICK_MLP,
    "paper/mnist_pixel": QUICK_MLP,
    "steganogram": f"{LINEAR} tilt.d=16",
    "paper/cifar10_steganogram": f"{LINEAR} tilt.d=[0,16]",
    "audit": f"{QUICK_MLP} attack_images=0 backdoors=false",
    "evaluate": f"{LINEAR} attack.images=16 attack.norm=l2",
    "access": f"{QUICK_MLP} attack.images=4 attack.queries=100 attack.flat=64",
    "transfer": f"{LINEAR} attack.images=16 attack.epsilon=0.2 attack.method=mi_fgsm",
    "attack_comparison": f"{PAIRS} attack.methods=[cw_l2,deepfool]",
    "paper/mnist_attack_comparison": f"{PAIRS} attack.methods=[cw_l2,cw_l2_literal]",
    "paper/cifar10_attack_comparison": f"{PAIRS} attack.methods=[cw_l2,deepfool]",
    "distillation": f"{HOT} recipe.learning_rate=1",
    "paper/mnist_distillation": f"{HOT} recipe.optimizer=adam recipe.learning_rate=0.5",
    "paper/cifar10_distillation": f"{HOT} recipe.optimizer=adam recipe.learning_rate=0.2",
    "compression": f"{QUICK_MLP} attack.images=16 temperatures=4 recipe.shift=0",
    "adversarial_training": f"{ROBUST} {BRISK} epsilon=0.1",
    "robust_mnist": f"{ROBUST} {BRISK} epsilon=0.1",
    "paper/mnist_adversarial_training": f"{ROBUST} {BRISK} epsilon=0.1 methods=[natural,pgd]",
    "paper/cifar10_adversarial_training": (
        f"{ROBUST} recipe.epochs=25 recipe.shift=0 epsilon=0.1 inner.step_size=0.03"
    ),
    "obfuscation": MASKED,
    "paper/cifar10_obfuscation": f"{MASKED} recipe.learning_rate=0.01",
    "poisoning": f"{POISON} recipe.epochs=10",
    "poisoning_fast": f"{POISON} recipe.epochs=30 clean=false",
    "paper/poisoning": f"{POISON} recipe.epochs=10 signal.count=2 clean=false",
    "backdoor_defences": (
        f"{QUICK_MLP} recipe.epochs=40 poison.rate=0.1 triggers=signal signal.epsilon=3 "
        "retrain=false tuning_epochs=1 filter_shares=0.02"
    ),
}


def overrides(experiment):
    """The words that shrink a file of configs/experiment."""
    return [] if experiment in WITHOUT_DATA else f"{FEW} {_OVERRIDES[experiment]}".split()


def write_data(folder):
    """Fills a data folder with every public set in its publisher's format."""
    root, digits = Path(folder), data.load("mnist_sample").limit(500, 32)
    batches = {f"data_batch_{number}": 100 for number in range(1, 6)}
    write_idx(root / "mnist", digits)
    write_idx(root / "fashion_mnist", digits)
    write_cifar(root / "cifar10", 10, batches | {"test_batch": 32})
    write_cifar(root / "cifar100", 100, {"train": 500, "test": 500})
    write_svhn(root / "svhn", {"train": 100, "extra": 400, "test": 32})


def stripes(count, shape, classes, seed):
    """Smooth images that are easy to classify, also when they are flipped or shifted."""
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    height, width, channels = shape
    down = np.cos(np.outer(np.arange(4), np.arange(height) + 0.5) * np.pi / height)
    across = np.cos(np.outer([0, 2], np.arange(width) + 0.5) * np.pi / width)
    weights = np.random.default_rng(0).normal(0, 18, (classes, 4, 2, channels))[labels]
    weights += random.normal(0, 4, weights.shape)
    images = 128 + np.einsum("nijc,ih,jw->nhwc", weights, down, across, optimize=True)
    return images.round().clip(0, 255).astype(np.uint8), labels


def write_idx(folder, dataset):
    folder.mkdir(parents=True)
    for prefix, (images, labels) in (("train", dataset.train), ("t10k", dataset.test)):
        header = struct.pack(">4i", 2051, *images.shape[:3])
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2i", 2049, len(labels))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(header + bytes(labels.tolist()))


def write_cifar(folder, classes, counts):
    folder.mkdir(parents=True)
    for seed, (name, count) in enumerate(counts.items(), 1):
        images, labels = stripes(count, (32, 32, 3), classes, seed)
        planes = images.transpose(0, 3, 1, 2).reshape(count, -1)
        records = np.column_stack([*[labels] * (1 + (classes == 100)), planes])
        (folder / f"{name}.bin").write_bytes(records.astype(np.uint8).tobytes())


def write_svhn(folder, counts):
    folder.mkdir(parents=True)
    for seed, (name, count) in enumerate(counts.items(), 1):
        images, labels = stripes(count, (32, 32, 3), 10, seed)
        variables = {"X": np.moveaxis(images, 0, 3), "y": np.where(labels, labels, 10)[:, None]}
        savemat(folder / f"{name}_32x32.mat", variables)
