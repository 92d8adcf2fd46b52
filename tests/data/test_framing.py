import numpy as np
import pytest
from PIL import Image

from jaxtilt.data import Framing, read_images

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)


@pytest.mark.parametrize(
    ("framing", "scaled", "top", "left"),
    [
        (Framing((8, 8)), (13, 8), 0, 2),
        (Framing((8, 8), (11, 11), resample=3), (18, 11), 2, 5),
        (Framing((8, 8), (11, 11), round_margins=False), (18, 11), 1, 5),
        (Framing((8, 6), (12, 10), stretch=True), (10, 12), 2, 2),
    ],
)
def test_files_and_arrays_are_scaled_and_then_cropped(tmp_path, framing, scaled, top, left):
    whole = np.asarray(Image.fromarray(PIXELS).resize(scaled, framing.resample))
    expected = whole[top : top + framing.size[0], left : left + framing.size[1]]
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    Image.fromarray(expected).save(tmp_path / "b.png")
    np.savez(tmp_path / "a.npz", x=PIXELS[None])
    framed, untouched = read_images(tmp_path, framing=framing)
    np.testing.assert_allclose(framed.astype(int), expected, atol=1)
    np.testing.assert_array_equal(untouched, expected)
    np.testing.assert_array_equal(read_images(tmp_path / "a.npz", framing=framing)[0], framed)


def test_a_framing_that_cannot_be_met_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot be cropped"):
        Framing((8, 8), (4, 4))
    with pytest.raises(ValueError, match="not both"):
        read_images(tmp_path, max_side=4, framing=Framing((8, 8)))
