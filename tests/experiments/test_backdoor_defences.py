import pytest


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fixed", "baked"])
def test_removing_the_poison_removes_the_backdoor(command, mode):
    results = command(
        "experiment=backdoor_defences",
        *("data=mnist_sample", "model=mlp", "model.hidden=[32]", "triggers=[badnets]"),
        *("recipe.flip=false", "recipe.shift=0", "recipe.batch_size=64", "recipe.epochs=6"),
        *("recipe.learning_rate=0.1", "tuning_epochs=1", "filter_shares=[0.02]"),
        f"poison.mode={mode}",
    )
    rows = {row["defence"]: row for row in results["rows"]}
    assert len(rows) == 11
    assert rows["none"]["attack_success"] > 0.9 and rows["none"]["accuracy"] > 0.85
    for defence in ("signal scan", "filter 2%"):
        assert rows[defence]["attack_success"] < 0.1 and rows[defence]["accuracy"] > 0.85
    assert rows["signal scan"]["detected"] > 0.95 and rows["signal scan"]["false_positives"] < 0.2
