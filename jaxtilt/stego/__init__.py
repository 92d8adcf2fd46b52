"""Steganograms: the identity map, tilted (Tanay et al. 2018, section 4.3).

The decoder leaves natural images almost as they are, and turns a steganogram, which looks like its
cover, into its secret. Both sides must use the very same basis and `Strength`.

Below, μ is the mean image, pᵢ the i-th leading component, qᵢ the i-th flattest, and
gᵢ = k (σᵢ / σ₁)^falloff the gain between them, where σᵢ is the data's deviation along pᵢ.
"""

from jaxtilt.stego.decoding import contaminate, decode, decoder
from jaxtilt.stego.encoding import encode
from jaxtilt.stego.pictures import hide, reveal
from jaxtilt.stego.strength import Strength, choose

__all__ = ["Strength", "choose", "contaminate", "decode", "decoder", "encode", "hide", "reveal"]
