"""Where a secret of any size and shape goes in a cover: tile for tile, in the key's order."""

import bisect
import math
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from jaxtyping import Int, UInt8

from jaxtilt.data.resizing import fitted
from jaxtilt.stego.header import shuffled

# Rows and columns.
Size: TypeAlias = tuple[int, int]
Picture: TypeAlias = UInt8[np.ndarray, "rows columns 3"]
Tiles: TypeAlias = UInt8[np.ndarray, "count tile_rows tile_columns 3"]

SHORTEST_SIDE, LONGEST_SIDE = 16, 64


class Layout(NamedTuple):
    """Both sides work this out from the sizes of the cover and the secret, and the key.

    Attributes:
        tile: the size of a tile.
        carried: the secret's size in the cover. It is its own unless it has too many tiles.
        places: for each of the secret's tiles, the row and column of its tile in the cover.
    """

    tile: Size
    carried: Size
    places: tuple[Int[np.ndarray, " count"], ...]

    @classmethod
    def of(cls, cover: Size, secret: Size, key: str) -> Self:
        """The layout for pictures of these sizes."""
        tile = _tile_side(cover[0]), _tile_side(cover[1])
        grid = cover[0] // tile[0], cover[1] // tile[1]

        def tiles_needed(longer_side: int) -> int:
            return math.prod(_covering(fitted(secret, longer_side), tile))

        sides = range(1, max(secret) + 1)
        longest = bisect.bisect_right(sides, math.prod(grid), key=tiles_needed)
        used = shuffled(math.prod(grid), key, "tiles")[: tiles_needed(longest)]
        return cls(tile, fitted(secret, longest), np.unravel_index(used, grid))

    def taken(self, cover: Picture) -> Tiles:
        """The tiles of a cover that carry the secret."""
        return self._grid(cover)[self.places]

    def replaced(self, cover: Picture, tiles: Tiles) -> Picture:
        """A copy of the cover with other tiles in those places."""
        result = cover.copy()
        self._grid(result)[self.places] = tiles
        return result

    def split(self, secret: Picture) -> Tiles:
        """The tiles of a secret of the `carried` size. Its edges are repeated to fill them."""
        margins = [(0, -side % step) for side, step in zip(self.carried, self.tile, strict=True)]
        return self._grid(np.pad(secret, [*margins, (0, 0)], "edge")).reshape(-1, *self.tile, 3)

    def joined(self, tiles: Tiles) -> Picture:
        """The secret that `split` took apart."""
        down, across = _covering(self.carried, self.tile)
        whole = tiles.reshape(down, across, *self.tile, 3).swapaxes(1, 2)
        return whole.reshape(down * self.tile[0], -1, 3)[: self.carried[0], : self.carried[1]]

    def _grid(self, picture: Picture) -> UInt8[np.ndarray, "down across rows columns 3"]:
        """A view of a picture's whole tiles."""
        (rows, columns), (height, width) = self.tile, picture.shape[:2]
        whole = picture[: height - height % rows, : width - width % columns]
        return whole.reshape(height // rows, rows, -1, columns, 3).swapaxes(1, 2)


def _tile_side(side: int) -> int:
    """The longest of those that leave the fewest pixels over."""
    if side <= LONGEST_SIDE:
        return side
    return min(range(LONGEST_SIDE, SHORTEST_SIDE - 1, -1), key=lambda tile: side % tile)


def _covering(size: Size, tile: Size) -> Size:
    return math.ceil(size[0] / tile[0]), math.ceil(size[1] / tile[1])
