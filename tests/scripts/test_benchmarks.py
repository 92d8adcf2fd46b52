"""The launchers and benchmarks run to their end at a tiny size, with the peers that are installed.

test_accelerator.py runs those that the accelerator check is made of.
"""

import json
import re
from importlib.util import find_spec

import numpy as np
import pytest
import shrinking
from PIL import Image

import jaxtilt as jt

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("words", [["train"], ["run", "experiment=train"]], ids=" ".join)
def test_launcher(script, tmp_path, words):
    script(*words, *shrinking.overrides("train"), "out=out")
    scores = jt.predict(jt.load_classifier(tmp_path / "out"), np.zeros((1, 16, 16, 1)))
    assert scores.shape == (1, 10)


def test_benchmark_experiments(script):
    printed = script("benchmark_experiments", "out", "train", "unknown", status=1)
    assert re.search(r"`train` \| \d+ s .* \| \d+ s", printed)
    assert "`unknown` | failed" in printed


def test_benchmark_functions(script):
    printed = script("benchmark_functions", "--functions", "^(predict|tilt)$", "--inputs", "224")
    assert re.findall(r"^\| (\w+) \| \d+\.", printed, re.MULTILINE) == ["predict", "tilt"]


def test_benchmark_ascent(script):
    printed = script("benchmark_ascent", "mlp", "--images", "8")
    assert "100.0% succeed" in printed
    assert ("4 bisections" if find_spec("torch") else "not measured") in printed


def test_benchmark_adversarial_training(script):
    sizes = "--batch-sizes 2 --attack-steps 1 --batches 1 --repeats 1"
    row = json.loads(script("benchmark_adversarial_training", *sizes.split()))
    assert row["jaxtilt_step_ms"] > 0
    assert ("speedup" in row) == bool(find_spec("torchattacks"))


def test_benchmark_robust_training(script):
    sizes = "--data mnist_sample --train 64 --test 4 --epochs 1 --target 2 --sides jaxtilt-n-fgsm"
    assert re.search(r"epoch  1 .* under PGD", script("benchmark_robust_training", *sizes.split()))


def test_benchmark_training_of_several_models(script):
    sizes = "--models convnet --rounds 1 --batch 2 --steps 1 --sides jaxtilt-4-models"
    assert "images/s" in script("benchmark_training", *sizes.split())


def test_benchmark_labels(imported, monkeypatch, tmp_path, capsys):
    benchmark = imported("benchmark_labels")
    images = np.random.default_rng(0).uniform(size=(12, 4, 4, 1)).astype(np.float32)
    monkeypatch.setattr(benchmark, "test_images", lambda *_: (images, None))
    monkeypatch.setattr(
        benchmark.outside_models, "jax_classifier", lambda _: lambda x: x[:, 0, :, 0]
    )
    words = ". out.json --models mnist_lenet5 --count 2 --budgets 50 --only untargeted.rays"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["benchmark_labels", *words.split()])
    benchmark.main()
    assert re.search(r"linf untargeted, rays, 2 images: .* 0 failed", capsys.readouterr().out)
    assert (tmp_path / "out.png").exists()


def test_benchmark_attacks_prints_tables(script, tmp_path):
    common = {"model": "mnist_lenet5", "count": 2, "first": 3, "gradients": 9, "megabytes": 1}
    results = [
        {"name": "jaxtilt evaluate l2", "warm": 0.5, "distances": [1, 2], **common},
        {"name": "adv-lib DDN-100", "warm": 2, "distances": [2, 4], **common},
        {"name": "Foolbox DDN-100", "missing": "Foolbox", "model": "mnist_lenet5", "count": 2},
    ]
    (tmp_path / "out.json").write_text(json.dumps(results), "utf-8")
    printed = script("benchmark_attacks", ".", "out.json", "--tables")
    assert "| mnist_lenet5 | evaluate l2 | 2 | 1.5 | 3 | 0.500 |" in printed
    assert "| adv-lib DDN-100 | 2 | 4.0× |" in printed


@pytest.mark.skipif(
    not (find_spec("torchattacks") and find_spec("onnx2torch")), reason="needs peers"
)
def test_benchmark_transfer(script):
    printed = script("benchmark_transfer", ".", "--rows", "MNIST linear", "--images", "8")
    assert re.search(r"\| MNIST linear \| 13/255( \| [\d.]+% \(\S+ s\)){4} \|", printed)


@pytest.mark.skipif(not (find_spec("torch") and find_spec("transformers")), reason="needs its peer")
def test_check_pretrained(script, tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 56}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "vit/preprocessor_config.json").write_text(json.dumps(pixels), "utf-8")
    (tmp_path / "photographs").mkdir()
    Image.radial_gradient("L").save(tmp_path / "photographs/gradient.png")
    assert float(script("check_pretrained", "photographs", "vit").split()[-1]) < 1e-5


@pytest.mark.skipif(not find_spec("torchvision"), reason="needs PyTorch")
def test_benchmark_import(script, imported, tmp_path):
    weights = imported("torch_resnet").ResNet20().state_dict()
    np.savez(tmp_path / "w.npz", **{name: value.numpy() for name, value in weights.items()})
    sizes = "--architecture resnet18 --side 32 --images 2 --repeats 1"
    printed = script("benchmark_import", "w.npz", *sizes.split())
    differences = re.findall(r"they differ by (\S+)", printed)
    assert len(differences) == 2 and max(map(float, differences)) < 1e-2
    assert re.search(r"jaxtilt .* 100.0% fooled", printed)
