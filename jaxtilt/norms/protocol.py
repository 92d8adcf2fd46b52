"""What the driver and the attacks need to know of a norm. Every method is for one image."""

from abc import ABC, abstractmethod
from typing import ClassVar

from jaxtilt.core.shapes import Image, Key, Scalar


class Norm(ABC):
    """A measure of a perturbation's size.

    Attributes:
        name: what users call it, such as "linf".
        label: what figures call it, such as "L∞".
    """

    name: ClassVar[str]
    label: ClassVar[str]

    @abstractmethod
    def length(self, delta: Image) -> Scalar:
        """``‖δ‖``."""

    @abstractmethod
    def diameter(self, size: int) -> float:
        """The distance from black to white, in an image of this many values."""

    @abstractmethod
    def project(self, image: Image, origin: Image, epsilon: Scalar) -> Image:
        """`image` brought into [0, 1] and within `epsilon` of `origin`, even after rounding."""


class ConvexNorm(Norm):
    """A true norm, in whose ball an attack can follow gradients. L0 is not one."""

    @abstractmethod
    def steepest(self, gradient: Image, image: Image) -> Image:
        """The move of unit length from `image` that gains most along `gradient`."""

    def stride(self, gradient: Image, image: Image, origin: Image, size: Scalar) -> Image:
        """A step of about this `size` from `image`, to be projected onto a ball around `origin`."""
        return size * self.steepest(gradient, image)

    @abstractmethod
    def on_sphere(self, key: Key, shape: tuple[int, ...]) -> Image:
        """A random extreme point of the unit ball."""

    @abstractmethod
    def in_ball(self, key: Key, shape: tuple[int, ...]) -> Image:
        """A point drawn uniformly from the unit ball."""
