"""Nearly all of the suite's time goes to compiling small programs, so it is compiled cheaply.

The settings are environment variables, which workers and subprocesses inherit and your own
values override: `XLA_FLAGS= pytest` tests with the compiler as users have it.
"""

import gc
import json
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

CHEAP_COMPILATION = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
# XLA aborts on a flag that it does not know.
if version("jaxlib").startswith("0.10."):
    CHEAP_COMPILATION.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(CHEAP_COMPILATION))
# Idle BLAS threads spin, on cores that other workers need.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# One cache of compiled programs for the whole run, deleted when the run ends.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    PROGRAMS = tempfile.TemporaryDirectory(prefix="jaxtilt-programs-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = PROGRAMS.name
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Tracing makes millions of objects that stay, and Python would keep sifting them.
gc.set_threshold(100_000)

import jax
import pytest

from jaxtilt.cli import main

MOST_PROGRAMS = 1000
_loaded = []


def _record_program(event, duration, **details):
    if event.endswith("jaxpr_to_mlir_module_duration"):
        _loaded.append(details)


jax.monitoring.register_event_duration_secs_listener(_record_program)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `jaxtilt ARGUMENTS out=OUT` in this process, and returns OUT's results.json if any.

    It works in `tmp_path`, with an empty cache in `tmp_path / "cache"`. Only compiled programs
    are shared between tests.
    """
    (tmp_path / "cache").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")

    def run(*arguments, out="out"):
        monkeypatch.setattr(sys, "argv", ["jaxtilt", *arguments, f"out={out}"])
        main()
        results = Path(out, "results.json")
        return json.loads(results.read_text(encoding="utf-8")) if results.exists() else None

    return run


@pytest.fixture
def compilations():
    """A list that gains an entry for each program that JAX lowers, to compile it."""
    seen = []

    def record(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield seen
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(scope="module", autouse=True)
def bounded_memory():
    """JAX keeps every program that it loads: over the suite, 5 GB and 20,000 memory mappings."""
    yield
    if len(_loaded) > MOST_PROGRAMS:
        _loaded.clear()
        jax.clear_caches()
