"""Check an accelerator's verdicts against the CPU, and time jaxtilt on it beside its peers.

    python scripts/check_accelerator.py [--models MODELS] [--only verdicts pca] [--out out.json]

It needs only the repository: models are trained on the spot, on bundled digits and generated
images. With `--models` it uses the weights that `outside_models.py` describes, MNIST and CIFAR-10.
A peer that is not installed is reported as not measured. Without an accelerator all sizes shrink.

Each part is another script in a process of its own, so one that fails loses nothing of the others.
The exit status is 1 if a verdict disagrees, or a part fails or runs out of time.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path

import records

SCRIPTS = Path(__file__).parent
# The most seconds for each part on an accelerator. Together they are under eight minutes.
LIMITS = {"verdicts": 120, "attacks": 190, "training": 110, "pca": 45}
VERSIONS = {"jax", "torch", "adv-lib", "pyautoattack", "scikit-learn"}


def commands(part: str, models: Path | None, small: bool, out: Path) -> list[list[object]]:
    """The scripts of one part, with their arguments. They add their results to `out`."""

    def sized(full: str, shrunk: str) -> list[str]:
        return (shrunk if small else full).split()

    if part == "verdicts":
        given = ["--models", models] if models else []
        return [["check_verdicts.py", "--out", out, *given, *sized("", "--small")]]
    if part == "training":
        sizes = sized("", "--models convnet --steps 2 --batch 8")
        sides = ["--sides", "jaxtilt", "pytorch-tuned"]
        return [["benchmark_training.py", "--out", out, *sides, *sizes]]
    if part == "pca":
        sizes = sized("", "--count 1024 --side 8")
        return [["benchmark_pca.py", "generated", "--out", out, *sizes]]

    folder = models or out.parent
    attacks = ["benchmark_attacks.py", folder, out, "--counts", *sized("1000", "2")]
    attacks += ["--only", "jaxtilt|adv-lib DDN|pyautoattack", "--models"]
    if models:
        return [
            [*attacks, "cifar10_resnet20", "mnist_lenet5_robust", "--cases", "evaluate l2$"],
            [*attacks, "mnist_lenet5_robust", "--cases", "bounded"],
        ]
    return [
        ["digits_lenet.py", folder, *sized("", "--channels 2 --epochs 1")],
        [*attacks, "digits_lenet", "--cases", "evaluate l2$|bounded"],
    ]


def run(command: list[object], deadline: float | None) -> str:
    """Run a script, and say how it ended. At the deadline its own processes end with it."""
    words = [sys.executable, str(SCRIPTS / str(command[0])), *map(str, command[1:])]
    process = subprocess.Popen(words, process_group=0)
    patience = None if deadline is None else max(deadline - time.monotonic(), 0)
    try:
        return "failed" if process.wait(patience) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def backend() -> str:
    """JAX's default backend, asked in another process so that this one holds no device."""
    code = "import jax; print(jax.default_backend())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="the folder of outside models")
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator.json"))
    options = parser.parse_args()
    if options.models and not options.models.is_dir():
        parser.error(f"{options.models} is not a folder")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    found = {item.name.replace("_", "-"): item.version for item in distributions()}
    versions = {name: found.get(name) for name in sorted(VERSIONS)}
    report = {"backend": backend(), "versions": versions, "parts": {}}
    small = report["backend"] == "cpu"

    for part in options.only:
        print(f"\n## {part}", flush=True)
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "records.json")
            scripts = commands(part, options.models, small, out)
            deadline = None if small else began + LIMITS[part]
            endings = [run(command, deadline) for command in scripts]
            report["parts"][part] = {
                "status": next((ending for ending in endings if ending != "passed"), "passed"),
                "seconds": round(time.monotonic() - began),
                "records": records.read(out),
            }
        options.out.write_text(json.dumps(report), "utf-8")

    print(f"\n## On {report['backend']}; all figures are in {options.out}")
    for part, result in report["parts"].items():
        print(f"{part:10}{result['status']} in {result['seconds']} s")
    raise SystemExit(any(result["status"] != "passed" for result in report["parts"].values()))


if __name__ == "__main__":
    main()
