"""The time and memory of each experiment's command, from an empty cache and again with a full one.

    python scripts/benchmark_experiments.py OUT [NAME ...]

By default it runs the experiments that are meant for a CPU. Their results stay in OUT.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUICK = ["tilt_mlp", "tilt_linear", "pixel_backdoor", "train", "audit", "evaluate", "steganogram"]
LONG = ["attack_comparison", "compression", "distillation", "adversarial_training", "obfuscation"]
FAILED = "failed"


def run(name: str, out: Path, cache: str) -> str:
    command = [sys.executable, "-m", "jaxtilt", f"experiment={name}", f"out={out / name}"]
    command += ["plant.k=100"] if name == "audit" else []
    environment, began = os.environ | {"JAXTILT_CACHE": cache}, time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    return FAILED if status else f"{seconds:.0f} s ({usage.ru_maxrss / 2**20:.1f} GB)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=[*QUICK, *LONG, "poisoning"])
    options = parser.parse_args()
    print("| `experiment=` | First run | Again |\n|---|---|---|")
    failed = False
    for name in options.names:
        with tempfile.TemporaryDirectory() as cache:
            first = run(name, options.out, cache)
            again = run(name, options.out, cache) if name in QUICK else ""
        print(f"| `{name}` | {first} | {again} |", flush=True)
        failed |= FAILED in (first, again)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
