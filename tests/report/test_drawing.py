import io

import matplotlib as mpl
import numpy as np
import pytest
from PIL import Image

from jaxtilt.report import Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid
from jaxtilt.report.drawing.panels import png

INF = float("inf")


def pixels(*panels):
    return np.asarray(Image.open(io.BytesIO(png(Figure("name", "", panels)))).convert("RGB"))


def count(picture, colour):
    return (picture == colour).all(-1).sum()


def test_images_keep_their_colours_as_bytes_or_floats():
    images = np.full((2, 4, 6, 3), (10, 200, 30), np.uint8)
    picture = pixels(ImageGrid(rows={"a": images}, columns=["x", "y"], notes={"a": ["1", "2"]}))
    assert count(picture, (10, 200, 30)) > 5000
    floats = ImageGrid(rows={"a": images / 255}, columns=["x", "y"], notes={"a": ["1", "2"]})
    np.testing.assert_array_equal(pixels(floats), picture)


def test_a_signed_image_is_drawn_alike_at_any_scale():
    image = np.random.default_rng(0).normal(size=(1, 5, 5, 1))
    small, large = (pixels(ImageGrid(rows={"a": image * s}, signed=["a"])) for s in (2**-20, 1))
    np.testing.assert_array_equal(small, large)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[1, 50, INF], [INF, INF, INF], [0, 0, 0]])
def test_failed_attacks_and_zeros_can_be_drawn(values):
    before = dict(mpl.rcParams)
    curve = Curve("a", [1, 2, 3], values, values, values)
    picture = pixels(
        Curves(curves=[curve], x_label="x", y_label="y", log_y=True, levels={"b": values[-1]}),
        Histogram(samples={"a": values}, x_label="x", log_x=True),
        Bars(categories="abc", series={"a": values}, y_label="y"),
        HeatMap(values=[values], x_label="x", y_label="y", x_ticks="abc", y_ticks="a"),
    )
    assert count(picture, (0x00, 0x72, 0xB2)) > 0
    assert dict(mpl.rcParams) == before
