"""The checks and remedies of `audit`, in the order in which they have to come.

A tilt or a decoder gives every class a faint trigger, which can pass for a backdoor or hide one. So
the weights are repaired first, and the search comes after.
"""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jax
import numpy as np

from jaxtilt import auditing
from jaxtilt.auditing import Audit
from jaxtilt.auditing.network import MOST_LAYER_IMAGES, NetworkAudit
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.data import Dataset
from jaxtilt.experiments.audit.images import backdoor_examples
from jaxtilt.experiments.audit.settings import Config
from jaxtilt.experiments.common.subject import Subject, layer_name
from jaxtilt.pca.basis import Basis
from jaxtilt.tilting.layer import tilt
from jaxtilt.trojans import Finding, Removal, RemovalWarning, find_backdoor, remove_backdoor

RECEIVED = "as received"


@dataclass
class Version:
    """The model at one stage, with its answers for the test images and its audits."""

    classifier: Classifier
    answers: np.ndarray
    gradients: Audit
    weights: Mapping[str, Audit]
    backdoor: Finding | None = None

    @property
    def suspicious(self) -> bool:
        """Whether any check finds something."""
        return self.tampered or self.backdoored

    @property
    def tampered(self) -> bool:
        """Whether the weights or the gradients show a tilt or a decoder."""
        return self.gradients.verdict == "suspicious" or bool(self.suspicious_layers)

    @property
    def backdoored(self) -> bool:
        """Whether it was searched for a backdoor, and one was found."""
        return self.backdoor is not None and self.backdoor.verdict == "suspicious"

    @property
    def suspicious_layers(self) -> list[str]:
        """The layers whose weights show a tilt."""
        return [name for name, audit in self.weights.items() if audit.verdict == "suspicious"]

    @property
    def images_needed(self) -> int | None:
        """How many training images it takes, if no check finds a tilt and some cannot tell."""
        needs = [audit.images_needed or 0 for audit in (self.gradients, *self.weights.values())]
        return None if self.tampered else max(needs) or None


@dataclass
class Examination:
    """All that an audit learns, as it goes along.

    Attributes:
        versions: the model as received, and after each remedy.
        network: the audit of the latest weights, unless the model is a plain function.
        searched: the version in which a backdoor was looked for.
        removal: the check of a backdoor's removal.
        obstacle: why a backdoor was not looked for or, if one was found, not removed.
        files: how to write each remedy.
    """

    config: Config
    subject: Subject
    dataset: Dataset
    basis: Basis
    versions: dict[str, Version] = field(default_factory=dict)
    network: NetworkAudit | None = None
    searched: Version | None = None
    removal: Removal | None = None
    obstacle: str | None = None
    files: dict[str, Callable[[Path], object]] = field(default_factory=dict)

    @property
    def latest(self) -> Version:
        """The model after all remedies so far."""
        return list(self.versions.values())[-1]

    @property
    def backdoor(self) -> Finding | None:
        """The backdoor, if one was found."""
        return self.searched.backdoor if self.searched and self.searched.backdoored else None

    def others(self, target: int, most: int) -> np.ndarray:
        """A sample of the test images that the model as received does not put in this class."""
        places = np.flatnonzero(self.versions[RECEIVED].answers != target)
        return self.dataset.test.images[np.random.default_rng(0).permutation(places)[:most]]

    def carry_out(self) -> None:
        """Repair what the weights show, remove a backdoor, and filter what is left."""
        network = self.network = _network(self.config, self.subject, self.dataset, self.basis)
        if network is None:
            version = self.versions[RECEIVED] = self._audited(self.subject.classifier, {})
        else:
            version = self.versions[RECEIVED] = self._audited(network.model, network.layers)
        if network is not None and network.suspicious_layers:
            # With repair=false, only the search sees this version.
            version = self._changed(network, network.repaired(), "repaired")
        self._search(version)
        if self.backdoor is not None:
            self._remove(self.backdoor)
        if self.config.repair and (suspects := self.latest.gradients.suspects).any():
            guarded = auditing.filtered(self.latest.classifier, self.basis, suspects)
            self.versions["filtered"] = self._audited(guarded, {})
            save = partial(auditing.save_filter, basis=self.basis, remove=suspects)
            self.files["filter.safetensors"] = save

    @property
    def _key(self) -> jax.Array:
        return jax.random.key(self.config.seed)

    def _audited(self, classifier: Classifier, weights: Mapping[str, Audit]) -> Version:
        images, sample = self.dataset.test.images, self.config.sample
        found = auditing.audit_model(classifier, images, self.basis, sample=sample, key=self._key)
        return Version(classifier, predict(classifier, images, self._key).argmax(1), found, weights)

    def _changed(self, network: NetworkAudit, model: Model, name: str) -> Version:
        """Audits the model with new weights and, if repairs are wanted, keeps it."""
        self.network = network.of(model)
        version = self._audited(model, self.network.layers)
        if self.config.repair:
            self.versions[name] = version
            self.files[self.subject.file_name(name)] = model.save
        return version

    def _search(self, version: Version) -> None:
        if not self.config.backdoors:
            self.obstacle = "no search ran; backdoors=true runs it, even on a costly model"
            return
        images = backdoor_examples(self.dataset).images
        try:
            found = find_backdoor(self._key, version.classifier, images)
        except ValueError as error:
            self.obstacle = str(error)
            return
        if found.verdict == "passed" and (suspects := version.gradients.suspects).any():
            guarded = auditing.filtered(version.classifier, self.basis, suspects)
            found = find_backdoor(self._key, guarded, images)
        names = self.subject.classes or self.dataset.classes
        if len(names) > found.classes.max():
            found = dataclasses.replace(found, names=tuple(names))
        version.backdoor, self.searched = found, version

    def _remove(self, found: Finding) -> None:
        if not self.config.repair:
            self.obstacle = "that takes repair=true"
            return
        if self.network is None:
            self.obstacle = "a plain function has no weights to change"
            return
        model, (images, labels) = self.network.model, backdoor_examples(self.dataset)
        if not self.dataset.classes:
            labels = predict(model, images).argmax(1)
        try:
            # The verdict says so if the removal fails.
            with warnings.catch_warnings(action="ignore", category=RemovalWarning):
                cleaned = remove_backdoor(self._key, model, images, labels, found=found)
        except ValueError as error:
            self.obstacle = str(error)
            return
        assert cleaned.report is not None
        self.removal = cleaned.report
        self._changed(self.network, cleaned, "cleaned").backdoor = cleaned.report.left


def unread(network: NetworkAudit | None) -> str:
    """A sentence for each layer that could not be read."""
    causes = {} if network is None else network.left_out
    return " ".join(f"The weights of {name} were not read: {why}." for name, why in causes.items())


def _network(
    config: Config, subject: Subject, dataset: Dataset, basis: Basis
) -> NetworkAudit | None:
    """The audit of the model's layers, after any planted tilt. A plain function has none."""
    if subject.model is None:
        if config.layers or config.plant.k is not None:
            raise ValueError(
                f"Each of layers and plant.k needs a Flax model or an imported one, but "
                f"{subject.name} gives a function."
            )
        return None
    images = dataset.limit(train=MOST_LAYER_IMAGES).train.images
    whole = basis if basis.size == images[0].size else None
    layers = None
    if config.layers is not None:
        layers = [layer_name(subject.model, name) for name in config.layers]
    network = auditing.audit_network(subject.model, images, layers=layers, basis=whole)
    if config.plant.k is None:
        return network
    if not network.bases:
        raise ValueError(f"plant.k needs a layer that can be read. {unread(network)}".strip())
    layer, inputs = next(iter(network.bases.items()))
    variables = tilt(network.model.variables, layer, inputs, config.plant.k, config.plant.d)
    return network.of(dataclasses.replace(network.model, variables=variables))
