"""What the decoder of a hidden picture must know, written into the lowest bits of a few pixels.

The header is masked and signed with the key, so it shows only to those who have that.
"""

import hashlib
import struct
import unicodedata
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

_FIELDS = struct.Struct("<II?eH")
_SIGNATURE_BYTES = 4
BITS = 8 * (_FIELDS.size + _SIGNATURE_BYTES)


class NoSecretError(ValueError):
    """A picture that holds no secret for the given key."""


class Header(NamedTuple):
    """The secret's size, whether it is grey, and the decoder's settings. k is a float16."""

    rows: int
    columns: int
    grey: bool
    k: float
    d: int


def written(picture: UInt8[np.ndarray, "*picture"], header: Header, key: str) -> np.ndarray:
    """A copy of the picture that holds the header."""
    bits = _masked(_bits(_signed(_FIELDS.pack(*header), key)), key)
    values, places = picture.flatten(), _places(picture.size)
    values[places] = (values[places] & 0xFE) | bits
    return values.reshape(picture.shape)


def read(picture: UInt8[np.ndarray, "*picture"], key: str) -> Header:
    """The header that was written with this key."""
    content = np.packbits(_masked(picture.flat[_places(picture.size)] & 1, key)).tobytes()
    fields = content[: _FIELDS.size]
    if content != _signed(fields, key):
        raise NoSecretError(
            "The picture holds no secret for this key: none was hidden in it, it was hidden with "
            "another key, or it has since been edited, resized or saved with loss."
        )
    return Header(*_FIELDS.unpack(fields))


def shuffled(count: int, key: str, purpose: str) -> Int[np.ndarray, " count"]:
    """An order of `count` things that depends only on the key and the purpose."""
    return np.argsort(np.frombuffer(_stream(key, purpose, 8 * count), "<u8"), kind="stable")


def _stream(key: str, purpose: str, length: int) -> bytes:
    """Unlike a library's random numbers, these bytes are the same in every version."""
    # Keyboards differ in whether an accented letter is one character or two.
    text = unicodedata.normalize("NFC", f"jaxtilt 1 {purpose}:{key}")
    return hashlib.shake_256(text.encode()).digest(length)


def _signed(fields: bytes, key: str) -> bytes:
    return fields + _stream(key, fields.hex(), _SIGNATURE_BYTES)


def _masked(bits: UInt8[np.ndarray, " bits"], key: str) -> UInt8[np.ndarray, " bits"]:
    return bits ^ _bits(_stream(key, "mask", BITS // 8))


def _bits(content: bytes) -> UInt8[np.ndarray, " bits"]:
    return np.unpackbits(np.frombuffer(content, np.uint8))


def _places(size: int) -> Int[np.ndarray, " bits"]:
    return np.arange(BITS) * size // BITS
