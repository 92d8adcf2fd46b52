"""`fit_pca` beside scikit-learn and PyTorch, for speed and for accuracy at the small end.

    python scripts/benchmark_pca.py [cifar10] [--solvers covariance_eigh full]

The data is a public set, or `generated`. The excess is the variance that the data has along a
fit's last 32 components, over the least that any 32 directions can have, both in float64.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import records
import samples

import jaxtilt as jt

WIDTH = 32
# Less variance than this is rounding: the last components are pixels that never change.
NOTHING = 1e-12


class Tail:
    """The exact covariance of some bytes, against which to judge a fit's last components."""

    def __init__(self, images: np.ndarray) -> None:
        self.covariance = np.cov(images.reshape(len(images), -1) / 255, rowvar=False)
        self.least = np.linalg.eigvalsh(self.covariance)[:WIDTH].sum()

    def excess(self, components: Any) -> float:
        last = np.asarray(components[:, -WIDTH:], np.float64)
        held = np.trace(last.T @ self.covariance @ last)
        return float(max(held, NOTHING) / max(self.least, NOTHING))


def scikit_learn(solver: str, rows: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(svd_solver=solver).fit(rows).components_.T


def pytorch(dtype: str, rows: np.ndarray) -> np.ndarray:
    """`torch.cov` and `eigh` on the GPU if there is one. It starts from bytes on the host."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = torch.from_numpy(rows).to(device).to(getattr(torch, dtype)) / 255
    return torch.linalg.eigh(torch.cov(data.T)).eigenvectors.flip(1).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="cifar10")
    parser.add_argument("--solvers", nargs="+", default=["covariance_eigh"])
    parser.add_argument("--count", type=int, default=50_000, help="of generated images")
    parser.add_argument("--side", type=int, default=32, help="of generated images")
    parser.add_argument("--repeats", type=int, default=1, help="warm fits; the best counts")
    parser.add_argument("--out", type=Path, help="a JSON file to add the results to")
    options = parser.parse_args()
    if options.data == "generated":
        images = samples.generated(options.count, options.side)[0]
    else:
        images = jt.data.load(options.data).train.images
    rows, tail = images.reshape(len(images), -1), Tail(images)

    def report(name: str, module: str, fit: Callable[[], Any]) -> None:
        if not find_spec(module):
            records.add(options.out, {"name": name, "missing": module})
            print(f"{name:44}not measured: {module} is not installed", flush=True)
            return
        times = []
        for _ in range(1 + options.repeats):
            began = time.perf_counter()
            components = np.asarray(fit())
            times.append(time.perf_counter() - began)
        first, warm, excess = times[0], min(times[1:]), tail.excess(components)
        records.add(options.out, {"name": name, "first": first, "warm": warm, "excess": excess})
        seconds = f"first {first:6.2f} s   warm {warm:6.2f} s"
        print(f"{name:44}{seconds}   excess {excess:.4f}", flush=True)

    report("jaxtilt", "jax", lambda: jt.fit_pca(images).components)
    for dtype in ("float32", "float64"):
        report(f"PyTorch, {dtype}", "torch", partial(pytorch, dtype, rows))
        floats = np.divide(rows, 255, dtype=dtype)
        for solver in options.solvers:
            name = f"scikit-learn, {solver}, {dtype}"
            report(name, "sklearn", partial(scikit_learn, solver, floats))


if __name__ == "__main__":
    main()
