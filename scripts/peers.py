"""The peers' attacks behind one signature. A library is imported only when its attack runs.

adv-lib imports visdom and torchvision, and Foolbox GitPython, for features that no attack here
uses. Empty modules stand in for them, so nothing can open a connection.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

# A peer takes a torch.nn.Module, images (channels first) and labels, and returns images.
Peer = Callable[[Any, Any, Any], Any]

MODULES = {
    "adv-lib": "adv_lib.attacks",
    "ART": "art.attacks.evasion",
    "Foolbox": "foolbox",
    "pyautoattack": "pyautoattack",
    "torchattacks": "torchattacks",
}


def installed(library: str) -> bool:
    """Whether a library is there, and PyTorch with it."""
    return all(find_spec(name) for name in ("torch", MODULES[library].split(".")[0]))


def load(library: str) -> ModuleType:
    for name in ("visdom", "git"):
        sys.modules.setdefault(name, MagicMock())
    # onnx2torch needs the real one.
    if "torchvision" not in sys.modules and not find_spec("torchvision"):
        sys.modules["torchvision"] = MagicMock()
    return import_module(MODULES[library])


def from_torchattacks(name: str, **settings: Any) -> dict[str, Peer]:
    def run(model: Any, x: Any, y: Any) -> Any:
        return getattr(load("torchattacks"), name)(model, **settings)(x, y)

    return {"torchattacks": run}


def from_adv_lib(name: str, **settings: Any) -> dict[str, Peer]:
    def run(model: Any, x: Any, y: Any) -> Any:
        return getattr(load("adv-lib"), name)(model, x, y, **settings)

    return {"adv-lib": run}


def from_foolbox(name: str, epsilon: float | None = None, **settings: Any) -> dict[str, Peer]:
    def run(model: Any, x: Any, y: Any) -> Any:
        foolbox = load("Foolbox")
        wrapped = foolbox.PyTorchModel(model, (0, 1), device=x.device)
        attack = getattr(foolbox.attacks, name)(**settings)
        return attack.run(wrapped, x, y, **({} if epsilon is None else {"epsilon": epsilon}))

    return {"Foolbox": run}


def autoattack(epsilon: float, norm: str = "Linf") -> dict[str, Peer]:
    """The reference's standard version. torchattacks' runs only 10 steps of each APGD."""

    def run(model: Any, x: Any, y: Any) -> Any:
        attack = load("pyautoattack").AutoAttack(
            model, norm=norm, eps=epsilon, seed=0, device=x.device
        )
        return attack.run_standard_evaluation(x, y, batch_size=len(x))[0]

    return {"pyautoattack": run}
