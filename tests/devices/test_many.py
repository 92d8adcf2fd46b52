import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

WORKLOAD = Path(__file__).with_name("workload.py")


def start(folder, name, devices, *arguments):
    """Each process has a cache of its own, as hosts without a shared disk would."""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment = os.environ | settings | {"JAXTILT_CACHE": str(folder / name)}
    command = [sys.executable, WORKLOAD, folder / f"{name}.npz", *map(str, arguments)]
    return subprocess.Popen(command, env=environment), folder / f"{name}.npz"


def finish(*jobs):
    try:
        assert [process.wait(600) for process, _ in jobs] == [0] * len(jobs)
    finally:
        for process, _ in jobs:
            process.kill()
    return [dict(np.load(path)) for _, path in jobs]


def assert_same(results, reference, devices):
    assert results.pop("devices") == devices
    for name, values in results.items():
        np.testing.assert_allclose(values, reference[name], atol=1e-4, err_msg=name)


def test_four_devices_and_two_processes_match_one_device(tmp_path):
    one, four = finish(start(tmp_path, "one", 1), start(tmp_path, "four", 4))
    assert one["ascent_success"].all()
    assert one["pgd_success"].mean() == pytest.approx(0.5, abs=0.45)
    assert_same(four, one, devices=4)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for results in finish(*(start(tmp_path, f"host{rank}", 1, port, rank) for rank in range(2))):
        assert_same(results, one, devices=2)
