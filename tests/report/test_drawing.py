import io
import re

import matplotlib as mpl
import numpy as np
import pytest
from PIL import Image

from jaxtilt.report import Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid
from jaxtilt.report.drawing.panels import pdf, png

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


LONG = "a very long name of some checkpoint/without_any_spaces_in_its_second_half_at_all.onnx"
CROWDED = [
    Curves(
        curves=[Curve(f"{LONG} {n}", [1, 2], [n, 1e6 * n], notes=["k=1", "k=2"]) for n in range(3)],
        x_label=LONG,
        y_label=LONG,
        title=LONG,
    ),
    Bars(categories=[LONG, *"abcdefghijkl"], series={"a": range(13)}, y_label="y"),
    HeatMap(
        values=np.ones((2, 2)), x_label="x", y_label="y", x_ticks=[LONG, "b"], y_ticks=["a", LONG]
    ),
    ImageGrid(rows={LONG: np.zeros((12, 3, 3))}, columns=[LONG] * 12, notes={LONG: [LONG] * 12}),
]


@pytest.mark.parametrize("panel", CROWDED, ids=lambda panel: type(panel).__name__)
def test_long_names_stay_on_the_sheet(panel):
    picture = pixels(panel)
    edges = [picture[0], picture[-1], picture[:, 0], picture[:, -1]]
    assert (np.concatenate(edges) == 255).all()


def test_a_pdf_is_a_column_wide_with_its_curves_as_vectors_and_its_fonts_embedded():
    figure = Figure("name", "", CROWDED[:3])
    with mpl.rc_context({"pdf.fonttype": 3, "pdf.use14corefonts": True}):
        content = pdf(figure)
    assert re.search(rb"/MediaBox \[ 0 0 (\S+)", content)[1] == b"234"  # 3.25 inches
    assert b"/FontFile2" in content
    assert b"/Type3" not in content and b"/Subtype /Image" not in content


def test_a_large_matrix_is_averaged_in_blocks():
    values = np.arange(401.0 * 2).reshape(401, 2)
    coarse = HeatMap(values=values, x_label="", y_label="").coarse()
    assert (coarse.shape, np.shape(coarse.values)) == ((401, 2), (134, 2))
    np.testing.assert_allclose(coarse.values[[0, -1]], [values[:3].mean(0), values[-2:].mean(0)])
