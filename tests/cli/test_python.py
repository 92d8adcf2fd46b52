"""`jaxtilt.run`."""

import logging
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import hydra
import jax
import matplotlib
import numpy as np
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import jaxtilt as jt


def test_it_gives_what_the_command_gives(run, toy):
    result = run({"tilt": {"k": np.array([2, 0.5])}, "tilt.d": np.int64(3), "out": Path("mine")})
    document = toy("tilt.k=[2,0.5]", "tilt.d=3")
    assert result.rows == document["rows"] == jt.load_results("mine").rows
    assert result.provenance["config"] == document["config"] | {"out": "mine"}


@pytest.mark.parametrize("text", ["null", "a,b=[1e3] é\n'\"", "${seed} \\${x}", "C:\\new\\"])
def test_text_stays_text(run, text):
    result = run({"label": text, "data.dir": Path(text), "data.path": None})
    config = result.provenance["config"]
    assert (config["label"], config["data"]["dir"], config["data"]["path"]) == (text, text, None)


def test_calls_within_a_second_have_their_own_folders(run):
    assert len({run(words).folder for words in ([], ["seed=1"], {})}) == 3


def test_seeds_and_other_sweeps(run):
    result = run({"seed": range(2), "plot": False}, sweep={"label": ["a,b", "c"]})
    pairs = [(row["seed"], row["label"]) for row in result.rows]
    assert pairs == [(0, "a,b"), (0, "c"), (1, "a,b"), (1, "c")]
    assert [row["seeds"] for row in result.over_seeds().rows] == [2, 2]


def test_a_failed_job_is_an_exception_once_the_rest_are_written(run):
    with pytest.raises(RuntimeError, match="1 of 2 jobs failed") as error:
        run(["-m", "tilt.k=13,1", "plot=false", "out=out"])
    assert isinstance(error.value.__cause__, ValueError)
    assert [row["k"] for row in jt.load_results("out").rows] == [1]


@pytest.mark.parametrize(
    ("overrides", "kind", "cause"),
    [
        ({"tilt.kk": 1}, ValueError, "Did you mean tilt.k"),
        ({"data": "mnsit"}, ValueError, "mnist_sample"),
        ({"seed": []}, ValueError, "list of its values"),
        ({"label": object()}, TypeError, "cannot be a object"),
        ("seed=1", TypeError, "a list"),
        (["hydra/launcher=submitit_local"], ValueError, "is for the command"),
    ],
)
def test_bad_settings_are_exceptions(run, starts, overrides, kind, cause):
    with pytest.raises(kind, match=cause):
        run(overrides)
    assert not starts() and not Path("runs").exists()


def state():
    return {
        "folder": Path.cwd(),
        "environment": dict(os.environ),
        "sys": (sys.argv[:], sys.path[:], sys.unraisablehook),
        "logging": (logging.root.level, logging.root.handlers[:]),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "jax": dict(jax.config.values),
        "matplotlib": matplotlib.rcParams.copy(),
        "signal": signal.getsignal(signal.SIGINT),
        "hydra": (GlobalHydra.instance().hydra, ConfigStore.instance(), hydra.version.getbase()),
    }


def test_the_users_own_hydra_and_the_rest_are_left_alone(run):
    Path("theirs.yaml").write_text("when: ${now:x}")
    with hydra.initialize_config_dir(os.fspath(Path.cwd()), version_base="1.3"):
        OmegaConf.register_new_resolver("now", lambda _: "theirs", replace=True)
        before = state()
        assert run().folder.name != "theirs"
        assert state() == before
        assert hydra.compose("theirs").when == "theirs"


FIRST_CALL = """
import logging, os, random, sys, warnings
import jaxtilt as jt

def state():
    return dict(os.environ), warnings.filters[:], logging.root.handlers[:], random.getstate()

before = state()
jt.run("toy", config_dir=sys.argv[1])
assert state() == before
"""


@pytest.mark.slow
def test_nor_do_the_imports_of_a_first_call_change_anything(run):
    subprocess.run([sys.executable, "-c", FIRST_CALL, run.keywords["config_dir"]], check=True)
