"""The classic attacks, each beside its peers' versions at equal settings, for the benchmark.

Where the two sides share no settings (Carlini-Wagner), the peer gets the cheapest ones that bring
it near its best distances.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import peers  # noqa: F401
import torch

# isort: split
import foolbox
import torchattacks
from adv_lib import attacks as adv_lib

from jaxtilt import attacks

# A peer takes a torch.nn.Module, images (channels first) and labels, and returns images.
Peer = Callable[[Any, Any, Any], Any]

# For each model: ε in L∞ and in L2, and the learning rate and first c of the peer's Carlini-Wagner.
SETTINGS = {
    "mnist_lenet5": (0.1, 1.4, 0.1, 1.0),
    "mnist_lenet5_robust": (0.3, 2.0, 0.1, 1.0),
    "cifar10_resnet20": (1 / 255, 0.1, 0.002, 0.01),
}


class Pair(NamedTuple):
    """One algorithm on both sides.

    Attributes:
        targeted: whether the goal is the class after the label, ``(label + 1) % 10``. Peers are
            given the labels all the same.
        images: the most images that the peers get through in reasonable time.
    """

    method: attacks.Attack
    peers: dict[str, Peer]
    targeted: bool = False
    images: int = 1000


def classic_pairs(model: str) -> dict[str, Pair]:
    """The pairs for one of the outside models, named as its file is."""
    linf, l2, rate, constant = SETTINGS[model]
    # Without gradients it takes more, except where training has flattened them.
    blind = 1 if model.endswith("robust") else 2
    square = {"n_queries": 500, "resc_schedule": False}
    noise = foolbox.attacks.LinfRepeatedAdditiveUniformNoiseAttack(repeats=100)
    return {
        "FGSM": Pair(attacks.fgsm(linf), from_torchattacks("FGSM", eps=linf)),
        "BIM-10": Pair(
            attacks.bim(linf), from_torchattacks("BIM", eps=linf, alpha=linf / 4, steps=10)
        ),
        "PGD-40": Pair(
            attacks.pgd(linf), from_torchattacks("PGD", eps=linf, alpha=linf / 4, steps=40)
        ),
        "PGD-40, L2": Pair(attacks.pgd(l2, "l2"), {"torchattacks": partial(_pgd_l2, l2)}),
        "APGD-100": Pair(
            attacks.apgd(linf),
            from_adv_lib("apgd", eps=linf, norm=float("inf"), loss_function="ce"),
        ),
        "APGD-100, L2": Pair(
            attacks.apgd(l2, "l2"), from_adv_lib("apgd", eps=l2, norm=2, loss_function="ce")
        ),
        "APGD-T, 3×30": Pair(
            attacks.apgd(linf, steps=30, loss="dlr", targets=3),
            from_torchattacks("APGDT", eps=linf, steps=30, n_classes=4),
        ),
        "Square-500": Pair(
            attacks.square(blind * linf, steps=500),
            from_torchattacks("Square", eps=blind * linf, **square),
        ),
        "Square-500, L2": Pair(
            attacks.square(blind * l2, "l2", steps=500),
            from_torchattacks("Square", norm="L2", eps=blind * l2, **square),
        ),
        "Sampling-100": Pair(
            attacks.random_sampling(blind * linf, steps=100, interior=True),
            from_foolbox(noise, blind * linf),
        ),
        "DeepFool": Pair(
            attacks.deepfool(),
            from_adv_lib("df") | from_foolbox(foolbox.attacks.L2DeepFoolAttack(candidates=3), None),
        ),
        "JSMA": Pair(attacks.jsma(budget=112), {"torchattacks": _jsma}, targeted=True, images=10),
        "Carlini-Wagner, L2": Pair(
            attacks.carlini_wagner("l2"),
            from_adv_lib(
                "carlini_wagner_l2",
                learning_rate=rate,
                initial_const=constant,
                binary_search_steps=5,
                max_iterations=200,
            ),
            images=30,
        ),
        "Carlini-Wagner, L∞": Pair(
            attacks.carlini_wagner("linf"),
            from_adv_lib(
                "carlini_wagner_linf",
                learning_rate=rate / 2,
                initial_const=constant / 10,
                largest_const=10 * constant,
                const_factor=4,
                max_iterations=100,
            ),
            images=10,
        ),
        "Carlini-Wagner, L0": Pair(attacks.carlini_wagner("l0"), {"ART": _art_l0}, images=5),
    }


def from_torchattacks(name: str, **settings: Any) -> dict[str, Peer]:
    kind = getattr(torchattacks, name)
    return {"torchattacks": lambda model, x, y: kind(model, **settings)(x, y)}


def from_adv_lib(name: str, **settings: Any) -> dict[str, Peer]:
    return {"adv-lib": lambda model, x, y: getattr(adv_lib, name)(model, x, y, **settings)}


def from_foolbox(attack: Any, epsilon: float | None) -> dict[str, Peer]:
    def run(model: Any, x: Any, y: Any) -> Any:
        wrapped = foolbox.PyTorchModel(model, (0, 1), device=x.device)
        return attack.run(wrapped, x, y, **({} if epsilon is None else {"epsilon": epsilon}))

    return {"Foolbox": run}


def _pgd_l2(epsilon: float, model: Any, x: Any, y: Any) -> Any:
    # It takes a view of the gradient, which a model that runs channels last does not allow.
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Unflatten(1, x.shape[1:]), model)
    return torchattacks.PGDL2(model.eval(), epsilon, epsilon / 4, steps=40)(x.contiguous(), y)


def _jsma(model: Any, x: Any, y: Any) -> Any:
    return torchattacks.JSMA(model, gamma=112 / x[0].numel())(x, y)


def _art_l0(model: Any, x: Any, y: Any) -> Any:
    from art.attacks.evasion import CarliniL0Method
    from art.estimators.classification import PyTorchClassifier

    device = "gpu" if x.is_cuda else "cpu"
    loss, shape = torch.nn.CrossEntropyLoss(), tuple(x.shape[1:])
    wrapped = PyTorchClassifier(model, loss, shape, 10, clip_values=(0, 1), device_type=device)
    attack = CarliniL0Method(
        wrapped, binary_search_steps=3, initial_const=1.0, batch_size=len(x), verbose=False
    )
    return torch.as_tensor(attack.generate(x.cpu().numpy(), y.cpu().numpy()), device=x.device)
