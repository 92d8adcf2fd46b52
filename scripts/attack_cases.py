"""What `benchmark_attacks.py` compares: for each model, jaxtilt's attack beside its peers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from benchmark_models import SUBJECTS
from classic_pairs import classic_pairs
from peers import autoattack, from_adv_lib, from_foolbox

import jaxtilt as jt
from jaxtilt import attacks

ORDERS = {"l0": 0, "l1": 1, "l2": 2, "linf": np.inf}
HIGH_EFFORT = 20


class Case(NamedTuple):
    """One comparison.

    Attributes:
        group: the table that it goes in.
        ours: takes the classifier, images and labels, and returns an `Outcome`.
        peers: by name; each takes a module, images (channels first) and labels, and returns images.
            A name that two cases share is run once.
        targeted: whether the goal is the class after the label.
        images: the most images that the peers get through in reasonable time.
    """

    group: str
    ours: Callable[..., jt.Outcome]
    peers: dict[str, Callable[..., Any]]
    norm: str
    epsilon: float | None = None
    targeted: bool = False
    images: int = 1000


def cases(model: str) -> dict[str, Case]:
    """The cases for one model, named as its file is."""
    radius, l2_step, linf_step, l1_step = SUBJECTS[model].steps

    def ddn(steps: int) -> dict[str, Any]:
        found = from_adv_lib("ddn", steps=steps, init_norm=radius, levels=None)
        if steps == 100:
            found |= from_foolbox("DDNAttack", init_epsilon=radius, steps=steps)
        return _named(f"DDN-{steps}", found)

    def fmn(norm: str, steps: int) -> dict[str, Any]:
        size = {"l1": l1_step, "l2": l2_step, "linf": linf_step}[norm]
        found = from_adv_lib("fmn", norm=ORDERS[norm], steps=steps, α_init=size)
        if steps == 100:
            kind = {"l1": "L1FMNAttack", "l2": "L2FMNAttack", "linf": "LInfFMNAttack"}[norm]
            found |= from_foolbox(kind, steps=steps, max_stepsize=size)
        return _named(f"FMN-{steps} {norm}", found)

    def sigma_zero(steps: int) -> dict[str, Any]:
        return _named(f"sigma-zero-{steps}", from_adv_lib("sigma_zero", num_steps=steps))

    alma = _named("ALMA-1000", from_adv_lib("alma", init_lr_distance=l2_step))
    pdpgd = _named("PDPGD-500 linf", from_adv_lib("pdpgd", norm=np.inf))
    quick = {
        "l2": ddn(100) | fmn("l2", 100),
        "linf": fmn("linf", 100),
        "l1": fmn("l1", 100),
        "l0": sigma_zero(100),
    }
    thorough = {
        "l2": ddn(1000) | fmn("l2", 1000) | alma,
        "linf": fmn("linf", 1000) | pdpgd,
        "l1": fmn("l1", 1000),
        "l0": sigma_zero(1000),
    }
    found = {}
    for norm in quick:
        group = "L1" if norm == "l1" else "smallest"
        found[f"evaluate {norm}"] = Case(group, partial(_evaluate, norm), quick[norm], norm)
        ours = partial(_evaluate, norm, effort=HIGH_EFFORT)
        found[f"effort {norm}"] = Case("effort", ours, thorough[norm], norm)
    aimed = {
        "adv-lib DDN-100 targeted": partial(_aimed, "ddn", init_norm=radius, levels=None),
        "adv-lib FMN-100 targeted": partial(_aimed, "fmn", norm=2, steps=100, α_init=l2_step),
    }
    aimed_l1 = {
        "adv-lib FMN-100 l1 targeted": partial(_aimed, "fmn", norm=1, steps=100, α_init=l1_step)
    }
    for group, norm, peers in (("smallest", "l2", aimed), ("L1", "l1", aimed_l1)):
        ours = partial(_evaluate_targeted, norm)
        found[f"evaluate {norm}, targeted"] = Case(group, ours, peers, norm, None, True)

    epsilon = SUBJECTS[model].linf
    auto = _named("AutoAttack", autoattack(epsilon))
    ours = partial(_evaluate, "linf", epsilon=epsilon)
    found["robust accuracy"] = Case("bounded", ours, auto, "linf", epsilon)
    epsilon = SUBJECTS[model].l1
    auto = _named("AutoAttack l1", autoattack(epsilon, "L1"))
    ours = partial(_evaluate, "l1", epsilon=epsilon)
    found["robust accuracy, L1"] = Case("L1", ours, auto, "l1", epsilon)
    found |= {
        "DDN-100": _same(attacks.ddn(radius=radius), ddn(100)),
        "FMN-100, L2": _same(attacks.fmn("l2", step_size=l2_step), fmn("l2", 100)),
        "FMN-100, L∞": _same(attacks.fmn("linf", step_size=linf_step), fmn("linf", 100)),
        "FMN-100, L1": _same(attacks.fmn("l1", step_size=l1_step), fmn("l1", 100)),
        "sigma-zero-100": _same(attacks.sigma_zero(), sigma_zero(100)),
    }
    for name, pair in classic_pairs(model).items():
        found[name] = _same(pair.method, _named(name, pair.peers), pair.targeted, pair.images)
    return found


def _named(name: str, peers: dict[str, Any]) -> dict[str, Any]:
    return {f"{library} {name}": peer for library, peer in peers.items()}


def _evaluate(norm: str, classifier: Any, images: Any, labels: Any, **options: Any) -> jt.Outcome:
    return jt.evaluate(jax.random.key(0), classifier, images, labels, norm, **options)


def _evaluate_targeted(norm: str, classifier: Any, images: Any, labels: Any) -> jt.Outcome:
    return _evaluate(norm, classifier, images, jt.targeted((labels + 1) % 10))


def _aimed(name: str, model: Any, x: Any, labels: Any, **settings: Any) -> Any:
    return from_adv_lib(name, targeted=True, **settings)["adv-lib"](model, x, (labels + 1) % 10)


def _same(
    method: attacks.Attack, peers: dict[str, Any], targeted: bool = False, images: int = 1000
) -> Case:
    def ours(classifier: Any, x: Any, labels: Any) -> jt.Outcome:
        goal = jt.targeted((labels + 1) % 10) if targeted else jt.untargeted(labels)
        return jt.attack(jax.random.key(0), method, classifier, x, goal)

    epsilon = None if method.epsilon is None else float(method.epsilon)
    return Case("same", ours, peers, method.norm, epsilon, targeted, images)
