import errno
import json
import os
import pickle
import zipfile
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxtilt as jt
from jaxtilt import store

RELEASED = Path(__file__).parents[1] / "formats"


def test_arrays_in_any_memory_order_come_back_as_they_were(tmp_path):
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
    tree = {"views": {"reversed": matrix[:, ::-1], "turned": matrix.T}, "step": np.int32(7)}
    store.save(tmp_path / "é x.safetensors", "test", tree, {"note": "ü"})
    stored = store.load(tmp_path / "é x.safetensors", "test")
    chex.assert_trees_all_equal(stored.arrays, tree)
    assert stored.notes == {"note": "ü"}


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    store.write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*/file'"):
        store.write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-5], "cut short"),
        (lambda content: content[:-1] + b"\x01", "checksum"),
        (lambda content: content.replace(b'"format":"1"', b'"format":"9"'), "upgrade jaxtilt"),
        (lambda content: content.replace(b'"basis"', b'"model"'), "holds a model"),
        (lambda content: safetensors.numpy.save({"a": np.ones(1)}), "not written by jaxtilt"),
    ],
)
def test_a_bad_file_is_named_and_is_a_cache_miss(tmp_path, damage, cause):
    path = tmp_path / "basis.safetensors"
    jt.save_basis(path, jt.Basis(np.zeros(2), np.eye(2), np.ones(2)))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=cause):
        jt.load_basis(path)
    assert store.fetch(path, "basis") is None


def test_what_is_no_checkpoint_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.pt", "w") as archive:
        archive.writestr("new/data.pkl", "")
    (tmp_path / "old.bin").write_bytes(pickle.dumps({"weight": [0.0] * 9}, protocol=2))
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "hub.safetensors", {"format": "pt"})
    for name, cause in {
        "new.pt": "(?s)could run code.*torch.onnx.export",
        "old.bin": "pickle.*classifier._target_",
        "hub.safetensors": "not written.*classifier._target_",
    }.items():
        with pytest.raises(ValueError, match=cause):
            jt.load_model(tmp_path / name)
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors; .* hub\.safetensors"):
        jt.load_model(tmp_path)


def test_cache_entries_follow_settings_and_arrays(tmp_path, monkeypatch):
    def folder(settings, arrays):
        with store.cache_entry("things", settings, arrays) as entry:
            assert json.loads((entry / "settings.json").read_text()) == settings
            return entry

    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path))
    same = folder({"a": 1, "b": 2}, np.ones(2)), folder({"b": 2, "a": 1}, np.ones(2))
    assert (
        len({*same, folder({"a": 1, "b": 3}, np.ones(2)), folder({"a": 1, "b": 2}, np.zeros(2))})
        == 3
    )
    monkeypatch.setattr(store.files, "FORMAT", store.FORMAT + 1)
    assert folder({"a": 1, "b": 2}, np.ones(2)) not in same


def test_a_saved_model_is_the_same_classifier(tmp_path):
    images = np.random.default_rng(0).random((3, 4, 4, 1), np.float32)
    module = jt.models.MLP(classes=2, hidden=[5])
    model = jt.Model(module, module.init(jax.random.key(0), images), ("a", "b"), (4, 4, 1))
    model.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(jt.load_classifier(tmp_path)(images), model.classifier(images))


def test_files_of_format_1_still_open():
    """Written once, and never to be regenerated: y = relu(2x - 1) on a one-pixel image."""
    model = jt.load_model(RELEASED / "1" / "model.safetensors")
    assert (model.classes, model.image_shape) == (("dark", "light"), (1, 1, 1))
    assert model.classifier(np.float32([0.75]).reshape(1, 1, 1, 1)).tolist() == [[0.25, 0.5]]
    assert jt.load_basis(RELEASED / "1" / "basis.safetensors").components.tolist() == [
        [0, 1],
        [1, 0],
    ]
    assert jt.load_backdoor(RELEASED / "1" / "signal.safetensors").epsilon == 0.25


def test_no_flipped_byte_changes_what_a_file_gives(tmp_path):
    tree, path = (
        {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.int32(7)},
        tmp_path / "f",
    )
    store.save(path, "test", tree, {"seed": 1})
    content = path.read_bytes()
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        if found := store.fetch(path, "test"):
            np.testing.assert_equal(tuple(found), (tree, {"seed": 1}))


def test_bfloat16_weights_come_back(tmp_path):
    tree = {"kernel": jax.numpy.arange(3, dtype="bfloat16")}
    store.save(tmp_path / "f", "test", tree)
    chex.assert_trees_all_equal_dtypes(store.load(tmp_path / "f", "test").arrays, tree)


def test_a_read_only_cache_serves_what_it_has_and_is_named_otherwise(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path))
    with store.cache_entry("things", {"a": 1}) as folder:
        store.save(folder / "thing", "test", {"x": np.ones(1)})
    monkeypatch.setattr(os, "access", lambda *arguments: False)
    monkeypatch.setattr(Path, "mkdir", refuse)
    with store.cache_entry("things", {"a": 1}) as folder:
        assert store.fetch(folder / "thing", "test").arrays == {"x": 1}
    with pytest.raises(PermissionError, match="JAXTILT_CACHE"), store.cache_entry("things", {}):
        pass


def test_a_key_with_a_slash_comes_back_as_one_key(tmp_path):
    tree = {"WeightNorm_0": {"Dense_0/kernel/scale": np.ones(2)}, "Dense_0": {"bias": np.zeros(2)}}
    store.save(tmp_path / "file", "model", tree)
    arrays = store.load(tmp_path / "file", "model").arrays
    np.testing.assert_equal(arrays, tree)
    np.testing.assert_equal(store.restore(tree, arrays), tree)
