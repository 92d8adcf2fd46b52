import os
import subprocess
from types import SimpleNamespace

import jax
import pytest
from omegaconf import OmegaConf

from jaxtilt.cli import placement

LOCAL = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def settings(job=0, typed=(), **launcher):
    launcher = {"_target_": LOCAL, "timeout_min": 60, "gpus_per_node": None} | launcher
    hydra = {"launcher": launcher, "job": {"num": job}, "overrides": {"hydra": list(typed)}}
    return OmegaConf.create(hydra)


def gpus_of_jobs(count, **launcher):
    placement.prepare_local_sweep(settings(**launcher))
    for job in range(count):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # As submitit leaves it.
        placement.take_gpus(settings(job, **launcher))
        yield os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("visible", "each", "expected"),
    [
        ("4,6", None, ["4", "6", "4"]),
        ("0,1,2,3", 2, ["0,1", "2,3", "0,1"]),
        ("0,1", 0, [""] * 3),
        ("", None, [""] * 3),
    ],
)
def test_local_jobs_take_the_visible_gpus_in_turn(visible, each, expected):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    assert list(gpus_of_jobs(3, gpus_per_node=each)) == expected
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_without_a_choice_they_take_all_that_are_installed(monkeypatch):
    listed = SimpleNamespace(returncode=0, stdout="0\n1\n")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: listed)
    assert list(gpus_of_jobs(3)) == ["0", "1", "0"]


def test_only_a_time_limit_that_nobody_chose_is_lifted():
    sweeps = settings(), settings(typed=["hydra.launcher.timeout_min=60"]), settings(_target_="x")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for hydra in sweeps:
        placement.prepare_local_sweep(hydra)
    assert [hydra.launcher.timeout_min for hydra in sweeps] == [525_600, 60, 60]


@pytest.mark.parametrize(
    ("variables", "keywords", "expected"),
    [
        ({"SLURM_NTASKS": "2"}, {}, []),
        ({"SLURM_NTASKS": "8"}, {}, None),
        ({"SLURM_NTASKS": "8", "SLURM_GPUS_PER_TASK": "1"}, {}, []),
        ({"SLURM_NTASKS": "2"}, {"local_device_ids": [3]}, [3]),
        ({"SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "3"}, {}, None),
    ],
)
def test_a_task_that_shares_no_gpus_uses_all_of_them(monkeypatch, variables, keywords, expected):
    os.environ.update(SLURM_STEP_NUM_NODES="2", **variables)
    passed = {}
    monkeypatch.setattr(jax.distributed, "initialize", passed.update)
    placement.join_hosts(keywords)
    assert passed.get("local_device_ids") == expected
