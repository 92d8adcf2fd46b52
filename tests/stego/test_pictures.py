from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxtilt as jt
from jaxtilt.experiments.measures.likeness import psnr
from jaxtilt.stego.layout import Layout


def waves(rows, columns, channels=3):
    y, x, c = np.ogrid[:rows, :columns, :channels]
    return np.uint8(128 + 100 * np.sin(3 * y / rows + c) * np.cos(5 * x / columns + channels))


COVER, SECRET = waves(16, 80)[::-1], waves(30, 20)


def likeness(first, second):
    return psnr(first[None], second[None])[0]


@pytest.mark.parametrize("seed", range(20))
def test_a_layout_gives_every_tile_of_the_secret_its_own_place(seed):
    random = np.random.default_rng(seed)
    cover, secret = (tuple(map(int, 10 ** random.uniform(0, 2.6, 2))) for _ in range(2))
    layout = Layout.of(cover, secret, "key")
    carried = random.integers(1, 256, (*layout.carried, 3), np.uint8)
    picture = layout.replaced(np.zeros((*cover, 3), np.uint8), layout.split(carried))
    np.testing.assert_array_equal(layout.joined(layout.taken(picture)), carried)
    assert np.count_nonzero(picture) == layout.split(carried).size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cover", "secret"),
    [(np.full((16, 80), 255, np.uint8), waves(90, 70, 1)), (waves(1, 1), waves(1, 1, 1))],
    ids=["a larger secret in white", "one pixel"],
)
def test_the_secret_comes_back_in_its_own_shape(cover, secret):
    hidden = jt.stego.hide(cover, secret)
    revealed = jt.stego.reveal(hidden)
    assert revealed.shape == secret.shape and likeness(revealed, secret) > 30
    assert likeness(hidden, np.atleast_3d(cover)) > 34


def test_a_picture_from_the_first_version_is_still_revealed():
    picture = np.asarray(Image.open(Path(__file__).with_name("hidden.png")))
    assert likeness(jt.stego.reveal(picture, "cle\N{COMBINING ACUTE ACCENT}"), SECRET) > 35


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hide cover=a.png secret=a.png save_as=b.JPG", "JPEG changes pixels"),
        ("hide cover=a.png secret=a.png save_as=a.png", "exists already"),
        ("hide cover=a.png secret=a.png save_as=b", "must end in"),
        ("hide cover=. secret=a.png", "is a folder"),
        ("hide cover=a.png secret=b.png", "secret=b.png does not exist"),
        ("reveal picture=a.png", "holds no secret"),
        ("reveal picture=hidden.png key=other", "another key"),
        ("reveal picture=hidden.jpg key=clé", "No secret survives in a JPEG"),
    ],
)
def test_what_cannot_work_is_named_and_nothing_is_written(command, capsys, line, cause):
    Image.fromarray(COVER).save("a.png")
    for name in ("hidden.png", "hidden.jpg"):
        Image.open(Path(__file__).with_name("hidden.png")).save(name)
    with pytest.raises(SystemExit):
        command(*f"experiment={line}".split())
    assert cause in capsys.readouterr().err and not Path("out").exists()
    np.testing.assert_array_equal(Image.open("a.png"), COVER)
