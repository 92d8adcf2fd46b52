"""The separable basis: how near its tail is to the dense one's, and what it costs on photographs.

python scripts/compare_bases.py                           # the tails, on CIFAR-10
python scripts/compare_bases.py --photos FOLDER --side 512    # the time and memory of one fit
"""

import argparse
import resource
import time

import jax
import numpy as np
from PIL import Image

import jaxtilt as jt


def compare_tails(name: str) -> None:
    """For the last d components of each kind: the test images' variance, and the shared space."""
    dataset = jt.data.load(name)
    bases = [jt.fit_pca(dataset.train.images, separable=kind) for kind in (False, True)]
    print("| d | Dense deviation (grey levels) | Separable | Shared space |\n|---|---|---|---|")
    for d in (1, 32, 256, bases[0].size // 3):
        dense, separable = (basis.flattest(d) for basis in bases)
        spreads = [np.asarray(tail.project(dataset.test.images)) for tail in (dense, separable)]
        deviations = " | ".join(f"{255 * np.sqrt(np.mean(x**2)):.3f}" for x in spreads)
        shared = np.sum(np.square(separable.coordinates(dense.columns().T))) / d
        print(f"| {d} | {deviations} | {shared:.0%} |")


def time_fit(folder: str, side: int, count: int) -> None:
    """One fit, compilation included. The folder's pictures are repeated to make up the count."""
    pictures = jt.data.read_images(folder)
    images = np.empty((count, side, side, 3), np.uint8)
    for index in range(count):
        images[index] = Image.fromarray(pictures[index % len(pictures)]).resize((side, side))
    start = time.perf_counter()
    jax.block_until_ready(jt.fit_pca(images, separable=True))
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{count} photographs at {side}×{side}: {seconds:.1f} s, {peak:.2f} GB at the peak")


def main() -> None:
    """Run the comparison that the arguments ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--photos", help="a folder of colour photographs of one size")
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--count", type=int, default=500)
    given = parser.parse_args()
    if given.photos:
        time_fit(given.photos, given.side, given.count)
    else:
        compare_tails(given.data)


if __name__ == "__main__":
    main()
