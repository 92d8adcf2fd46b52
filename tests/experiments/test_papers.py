"""A paper's figures stand beside a run's only if it has the paper's settings."""

from collections import defaultdict

import hydra
import pytest
import yaml

from jaxtilt.cli import papers
from jaxtilt.cli.arguments import hydra_arguments
from jaxtilt.cli.catalogue import CONFIGS
from jaxtilt.cli.job import prepare
from jaxtilt.experiments import adversarial_training, distillation, poisoning, steganogram, tilt_mlp


def settings(experiment, *words):
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        arguments = hydra_arguments([f"experiment={experiment}", *words])
        return prepare(hydra.compose("config", arguments))[1]


def figures(config, quantities):
    return [one.published for one in papers.published(config, quantities, settings)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("paper/svhn_tilt seed=1 data.dir=elsewhere attack.images=9", ["1.5"]),
        ("paper/svhn_tilt recipe.epochs=5", []),
        ("paper/svhn_tilt data.hold_out=9", []),
        ("paper/cifar10_attack_comparison", ["0.33"]),
        ("attack_comparison data=mnist recipe=carlini", ["1.76"]),
        ("attack_comparison data=mnist recipe=carlini checkpoint=mine", []),
    ],
)
def test_only_the_settings_that_matter_decide(words, expected):
    quantities = {"Median L2, original": "1", "Mean distance, average case: cw_l2_literal": "1"}
    assert figures(settings(*words.split()), quantities) == expected


def rows(*labels):
    return [defaultdict(float, label) for label in labels]


RATES = [{"mode": "redrawn", "rate": rate} for rate in (0.5, 0.01, 0.001, 0.0001)]
QUANTITIES = {
    "svhn_tilt": lambda _: tilt_mlp._quantities(rows({}, {"k": 40, "d": 32})),
    "cifar10_steganogram": lambda _: steganogram._quantities(rows({"k": 450.0, "d": 1024})),
    "poisoning": lambda config: poisoning._quantities(
        config.recipe, rows({"mode": "clean"}, *RATES)
    ),
    "mnist_adversarial_training": lambda _: adversarial_training._quantities(
        rows({"method": "pgd"})
    ),
    "mnist_distillation": lambda config: distillation._quantities(
        rows({}, *({"temperature": t} for t in config.temperatures))
    ),
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_papers_own_file_gets_every_one_of_its_figures(name):
    config = settings(f"paper/{name}")
    block = yaml.safe_load((CONFIGS / f"experiment/paper/{name}.yaml").read_bytes())["published"]
    listed = [figure for source in block["figures"].values() for figure in source.values()]
    assert figures(config, QUANTITIES[name](config)) == listed


@pytest.mark.slow
def test_the_command_reports_them(command, data_folder):
    words = "data=mnist", f"data.dir={data_folder}", "tilt.k=[100,200]", "attack.images=2"
    results = command("experiment=tilt_linear", *words)
    found = [(one["quantity"], one["published"]) for one in results["published"]]
    assert found == [("Test error at k=0", "2.0%"), ("Test error at k=100", "2.0%")]
