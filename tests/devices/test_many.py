import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from devices import workload

pytestmark = pytest.mark.slow


def start(folder, name, devices, *arguments):
    """Each process has a cache of its own, as hosts without a shared disk would."""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment = os.environ | settings | {"JAXTILT_CACHE": str(folder / name)}
    command = [sys.executable, workload.__file__, folder / f"{name}.npz", *map(str, arguments)]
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
    assert results.keys() == reference.keys()
    for name, values in reference.items():
        np.testing.assert_allclose(results[name], values, atol=1e-4, err_msg=name)


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    """The results in this process, which has one device as a rule."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTILT_CACHE", str(tmp_path_factory.mktemp("cache")))
        return workload.shared_out()


def test_the_reference_fools_the_images_that_can_be_fooled(here):
    images, weights = workload.SPLIT.images.reshape(-1, 64, 1) / 255, workload.WEIGHTS
    labels = ((images[..., 0] - 0.5) @ weights).argmax(1)
    # tanh keeps the order of the logits, so the worst image for each rival class is a corner.
    rivals = weights - weights.T[labels][..., None]
    corners = np.clip(images + workload.EPSILON * np.sign(rivals), 0, 1)
    can_be_fooled = ((corners - 0.5) * rivals).sum(1).max(1) > 0
    assert set(can_be_fooled) == {False, True}
    np.testing.assert_array_equal(here["pgd_success"], can_be_fooled)
    assert here["ascent_success"].all()


def test_four_devices_match_one(here, tmp_path):
    (four,) = finish(start(tmp_path, "four", 4))
    assert_same(four, here | workload.under_pmap(), devices=4)


def test_two_processes_match_one(here, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for results in finish(*(start(tmp_path, f"host{rank}", 1, port, rank) for rank in range(2))):
        assert_same(results, here, devices=2)
