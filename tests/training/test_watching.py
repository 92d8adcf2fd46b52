import struct

import jax
import numpy as np
import pytest

import jaxtilt as jt


def scalars(folder):
    """An event file's records each have a length and two checksums round them."""
    from tensorboardX.proto.event_pb2 import Event

    (file,) = folder.glob("events*")
    content, found = file.read_bytes(), {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        found |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    return found


def test_curves_go_to_a_callback_and_to_tensorboard(tmp_path):
    pytest.importorskip("tensorboardX")
    images, labels = np.eye(2, dtype=np.float32).reshape(2, 1, 2, 1), np.array([0, 1])
    key, model, seen = jax.random.key(0), jt.models.Linear(2), []
    jt.train(key, model, images, labels, jt.Recipe(epochs=2), on_epoch=seen.append)
    assert [metrics["epoch"] for metrics in seen] == [1, 2]
    with jt.training.tensorboard(tmp_path) as write:
        for metrics in seen:
            write(metrics)
        write({"model": "other", "epoch": 1, "loss": 0.5, "note": "text"})
    assert scalars(tmp_path)["loss", 2] == pytest.approx(seen[1]["loss"])
    assert scalars(tmp_path / "other") == {("loss", 1): 0.5}
