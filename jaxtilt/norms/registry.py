"""The norms, by name. A new one is a file beside this one, and an entry in `NORMS`."""

from jaxtilt.checks import one_of
from jaxtilt.norms import l0, l1, l2, linf
from jaxtilt.norms.protocol import ConvexNorm, Norm

NORMS: dict[str, Norm] = {norm.name: norm for norm in (linf.LINF, l2.L2, l1.L1, l0.L0)}


def as_norm(name: str) -> Norm:
    """The norm with this name."""
    return NORMS[one_of("norm", name, NORMS)]


def as_convex_norm(name: str) -> ConvexNorm:
    """The norm with this name, for an attack that follows gradients within a ball."""
    convex = {known: norm for known, norm in NORMS.items() if isinstance(norm, ConvexNorm)}
    return convex[one_of("norm", name, convex)]
