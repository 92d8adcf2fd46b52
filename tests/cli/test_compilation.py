import os
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxtilt.cli import compilation

DEFAULTS = {
    "jax_compilation_cache_dir": None,
    "jax_compilation_cache_max_size": -1,
    "jax_persistent_cache_min_compile_time_secs": 1,
}


@pytest.fixture
def folder(command, monkeypatch):
    """Where programs go for a user who has told JAX nothing."""
    before = dict(jax.config.values)
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
    for name, default in DEFAULTS.items():
        jax.config.update(name, default)
    compilation_cache.reset_cache()
    (folder := Path("cache/compiled").absolute()).mkdir()
    yield folder
    for name in DEFAULTS:
        jax.config.update(name, before[name])
    compilation_cache.reset_cache()


def multiply(factor):
    assert jax.jit(lambda x: factor * x)(np.float32(2)) == 2 * factor


@pytest.mark.parametrize("damage", [lambda old: old[:99], lambda old: b""])
def test_a_program_that_was_cut_short_is_compiled_once_more(folder, damage):
    warnings.simplefilter("error")
    compilation.keep_programs()
    multiply(3)
    (file,) = folder.glob("*lambda*")
    file.write_bytes(damaged := damage(file.read_bytes()))
    multiply(3)
    assert len(file.read_bytes()) > len(damaged)
    os.utime(file, (0, 0))
    multiply(3)
    assert file.stat().st_mtime == 0


def test_other_warnings_are_still_shown(folder):
    with pytest.warns(UserWarning, match="mine"):
        compilation.keep_programs()
        warnings.warn("mine", stacklevel=1)


def test_the_programs_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(compilation, "MOST_BYTES", 25)
    for name, read_and_written in {"old": (1, 1), "read": (9, 0), "new": (5, 5)}.items():
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, read_and_written)
    compilation.keep_programs()
    assert {path.name for path in folder.iterdir()} == {"read", "new"}


def test_the_users_folder_is_used_and_never_evicted_from(folder, monkeypatch):
    monkeypatch.setattr(compilation, "MOST_BYTES", 0)
    (own := Path("own").absolute()).mkdir()
    (own / "kept-cache").write_bytes(bytes(10))
    jax.config.update("jax_compilation_cache_dir", str(own))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation.keep_programs()
    multiply(3)
    assert len(list(own.glob("*-cache"))) == 2 and not list(folder.iterdir())


def test_the_users_limit_holds_in_a_folder_that_was_filled_without_one(folder):
    (folder / "large-cache").write_bytes(bytes(200_000))
    jax.config.update("jax_compilation_cache_max_size", 100_000)
    compilation.keep_programs()
    multiply(3)
    assert list(folder.glob("*lambda*-cache"))
    assert sum(path.stat().st_size for path in folder.glob("*-cache")) <= 100_000
