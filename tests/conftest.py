"""Nearly all of the suite's time goes to compiling small programs, so it is compiled cheaply.

The settings are environment variables, which workers and subprocesses inherit and your own
values override: `XLA_FLAGS= pytest` tests with the compiler as users have it.
"""

import gc
import json
import os
import sys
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
gc.set_threshold(100_000)

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxtilt.cli import main


@pytest.fixture
def command(tmp_path, tmp_path_factory, monkeypatch):
    """Runs `jaxtilt ARGUMENTS out=OUT` in this process, and returns OUT's results.json if any.

    It works in `tmp_path`, with an empty cache in `tmp_path / "cache"`. Only compiled programs
    are shared between tests.
    """
    (tmp_path / "cache").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def run(*arguments, out="out"):
        monkeypatch.setattr(sys, "argv", ["jaxtilt", *arguments, f"out={out}"])
        main()
        results = Path(out, "results.json")
        return json.loads(results.read_text(encoding="utf-8")) if results.exists() else None

    yield run
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()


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


@pytest.fixture(scope="module")
def quick_compilation():
    pass
