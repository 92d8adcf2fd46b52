"""The classic attacks, each beside its peers' versions at equal settings, for the benchmark.

Where the two sides share no settings (Carlini-Wagner), the peer gets the cheapest ones that bring
it near its best distances.
"""

from functools import partial
from typing import Any, NamedTuple

import peers
from benchmark_models import SUBJECTS
from peers import Peer, from_adv_lib, from_foolbox, from_torchattacks

from jaxtilt import attacks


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
    subject = SUBJECTS[model]
    linf, l2, (rate, constant) = subject.linf, subject.l2, subject.carlini_wagner
    # Without gradients it takes more, except where training has flattened them.
    blind = 1 if model.endswith("robust") else 2
    square = {"n_queries": 500, "resc_schedule": False}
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
            from_foolbox("LinfRepeatedAdditiveUniformNoiseAttack", blind * linf, repeats=100),
        ),
        "DeepFool": Pair(
            attacks.deepfool(),
            from_adv_lib("df") | from_foolbox("L2DeepFoolAttack", candidates=3),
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


def _pgd_l2(epsilon: float, model: Any, x: Any, y: Any) -> Any:
    import torch

    # It takes a view of the gradient, which a model that runs channels last does not allow.
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Unflatten(1, x.shape[1:]), model)
    attack = peers.load("torchattacks").PGDL2(model.eval(), epsilon, epsilon / 4, steps=40)
    return attack(x.contiguous(), y)


def _jsma(model: Any, x: Any, y: Any) -> Any:
    return peers.load("torchattacks").JSMA(model, gamma=112 / x[0].numel())(x, y)


def _art_l0(model: Any, x: Any, y: Any) -> Any:
    import torch
    from art.attacks.evasion import CarliniL0Method
    from art.estimators.classification import PyTorchClassifier

    device = "gpu" if x.is_cuda else "cpu"
    loss, shape = torch.nn.CrossEntropyLoss(), tuple(x.shape[1:])
    wrapped = PyTorchClassifier(model, loss, shape, 10, clip_values=(0, 1), device_type=device)
    attack = CarliniL0Method(
        wrapped, binary_search_steps=3, initial_const=1.0, batch_size=len(x), verbose=False
    )
    return torch.as_tensor(attack.generate(x.cpu().numpy(), y.cpu().numpy()), device=x.device)
