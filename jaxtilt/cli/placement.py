"""Which GPUs a job gets, and for how long, where a launcher's own default is the wrong one."""

import os
import shutil
import subprocess
from typing import Any

import jax
from hydra.conf import HydraConf
from omegaconf import DictConfig, read_write

VISIBLE = "CUDA_VISIBLE_DEVICES"
# submitit overwrites VISIBLE in each local job, so the sweep's GPUs reach them under this name.
SWEEP_GPUS = "JAXTILT_SWEEP_GPUS"
SUBMITIT_MINUTES = 60
MINUTES_IN_A_YEAR = 365 * 24 * 60


def prepare_local_sweep(hydra: DictConfig) -> None:
    """Before `submitit_local` starts its jobs, which all run at once and inherit these settings."""
    if not _is_local(hydra):
        return
    chosen = any("hydra.launcher.timeout_min=" in override for override in hydra.overrides.hydra)
    if hydra.launcher.timeout_min == SUBMITIT_MINUTES and not chosen:
        with read_write(hydra):
            hydra.launcher.timeout_min = MINUTES_IN_A_YEAR
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ[SWEEP_GPUS] = os.environ[VISIBLE] if VISIBLE in os.environ else _installed_gpus()


def take_gpus(hydra: HydraConf) -> None:
    """In a job of `submitit_local`, before JAX starts: the jobs take the GPUs in turn."""
    if not _is_local(hydra) or not os.environ.get(SWEEP_GPUS):
        return
    gpus, wanted = os.environ[SWEEP_GPUS].split(","), hydra.launcher.gpus_per_node
    count = min(1 if wanted is None else wanted, len(gpus))
    first = int(hydra.job.num) * count
    os.environ[VISIBLE] = ",".join(gpus[(first + place) % len(gpus)] for place in range(count))


def join_hosts(keywords: dict[str, Any]) -> None:
    """`jax.distributed.initialize`, with all the GPUs that a process sees if it shares none.

    Under Slurm and Open MPI, JAX would take only the GPU with the process's number on its node.
    """
    environment = os.environ
    nodes = environment.get("SLURM_STEP_NUM_NODES")
    alone_on_node = nodes is not None and nodes == environment.get("SLURM_NTASKS")
    alone_on_node = alone_on_node or environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
    bound_to_task = "SLURM_GPUS_PER_TASK" in environment
    if (alone_on_node or bound_to_task) and not environment.get("JAX_LOCAL_DEVICE_IDS"):
        keywords = {"local_device_ids": []} | keywords  # An empty list restricts nothing.
    jax.distributed.initialize(**keywords)


def _is_local(hydra: HydraConf | DictConfig) -> bool:
    return str(hydra.launcher.get("_target_")).endswith("submitit_launcher.LocalLauncher")


def _installed_gpus() -> str:
    """Their numbers, as `VISIBLE` lists them. Asking JAX would take memory on each."""
    if shutil.which("nvidia-smi") is None:
        return ""
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return "" if listed.returncode else ",".join(listed.stdout.split())
