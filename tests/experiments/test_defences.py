"""What the three experiments on defences refuse. `test_configs.py` runs them."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["experiment=adversarial_training", "epsilon=8"], "grey levels"),
        (["experiment=adversarial_training", "methods=[pgd,pgd]"], "each once"),
        (["experiment=adversarial_training", "methods=[n_fgsm]", "norm=l2"], "linf only"),
        (["experiment=distillation", "recipe.temperature=5"], "temperatures"),
        (["experiment=obfuscation", "defence.components=1000"], "between 1 and 784"),
    ],
)
def test_bad_settings_end_the_command_before_training(command, capsys, arguments, message):
    with pytest.raises(SystemExit):
        command(*arguments)
    assert message in capsys.readouterr().err and not Path("cache/models").exists()
