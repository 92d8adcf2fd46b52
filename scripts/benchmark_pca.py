"""`fit_pca` beside scikit-learn's exact solvers, for speed and for accuracy at the small end.

    python scripts/benchmark_pca.py [cifar10] [--solvers covariance_eigh full]

The excess is the variance that the data has along a fit's last 32 components, over the least that
any 32 directions can have, both in float64.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

import jaxtilt as jt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="cifar10")
    parser.add_argument("--solvers", nargs="+", default=["covariance_eigh"])
    options = parser.parse_args()
    images = jt.data.load(options.data).train.images
    rows = images.reshape(len(images), -1)
    covariance = np.cov(rows / 255, rowvar=False)
    least = np.linalg.eigvalsh(covariance)[:32].sum()

    def report(name: str, fit: Callable[[], Any]) -> None:
        began = time.perf_counter()
        last = np.asarray(fit(), np.float64)[:, -32:]
        seconds, held = time.perf_counter() - began, np.trace(last.T @ covariance @ last)
        excess = f"{held / least:.4f}" if least > 1e-12 else f"none (they hold {held:.1e})"
        print(f"{name:44}{seconds:7.2f} s   excess {excess}", flush=True)

    def peer(solver: str, data: np.ndarray) -> np.ndarray:
        return PCA(svd_solver=solver).fit(data).components_.T

    for call in ("first call", "warm"):
        report(f"jaxtilt, {call}", lambda: jt.fit_pca(images).components)
    for solver in options.solvers:
        for dtype in (np.float32, np.float64):
            report(
                f"scikit-learn, {solver}, {dtype.__name__}",
                partial(peer, solver, rows / dtype(255)),
            )


if __name__ == "__main__":
    main()
