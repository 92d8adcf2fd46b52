import io

import jax
import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

from jaxtilt import transforms

KEY = jax.random.key(0)


def picture(shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = scipy.ndimage.gaussian_filter(noise, 1, axes=(0, 1))
    return np.clip(128 + 100 * smooth, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("bits", [1, 3, 8])
def test_reduce_bits_gives_the_nearest_level(bits):
    values = np.arange(256, dtype=np.uint8)[None]
    top = 2**bits - 1
    expected = np.round(values / 255 * top) / top
    np.testing.assert_allclose(transforms.reduce_bits(values, bits), expected, atol=1e-6)


@pytest.mark.parametrize("quality", [10, 50, 85])
@pytest.mark.parametrize("shape", [(28, 28), (21, 32, 3)])
def test_jpeg_matches_libjpeg(shape, quality):
    image, file = picture(shape), io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=0)
    theirs = np.asarray(Image.open(file), float)
    ours = 255 * np.asarray(jax.jit(transforms.jpeg)(image[None], quality))[0]
    # libjpeg rounds to whole numbers between its stages, which tips a few coefficients.
    assert np.abs(ours - theirs).mean() < 0.4 * np.abs(image - theirs).mean()


def test_jpeg_treats_each_image_alone():
    images = np.stack([picture((16, 16, 1), seed) for seed in range(3)])
    np.testing.assert_allclose(
        transforms.jpeg(images)[1:2], transforms.jpeg(images[1:2]), atol=1e-6
    )


def test_noise_has_the_given_deviation_and_stays_in_the_box():
    grey = np.full((4, 32, 32, 1), 0.5)
    assert np.std(transforms.gaussian_noise(KEY, grey, 0.05)) == pytest.approx(0.05, rel=0.05)
    loud = transforms.gaussian_noise(KEY, grey, 2.0)
    assert (loud.min(), loud.max()) == (0, 1)


def test_resize_and_pad_keeps_the_whole_image():
    white = np.ones((64, 20, 24, 1))
    np.testing.assert_allclose(transforms.resize_and_pad(KEY, white, 1.0), white, atol=1e-6)
    sides = np.sqrt(transforms.resize_and_pad(KEY, white, 0.5).mean((1, 2, 3)))
    assert 0.45 < sides.min() < 0.56 and sides.max() > 0.94
    assert sides.mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: transforms.reduce_bits(np.zeros((1, 4)), 0), "bits"),
        (lambda: transforms.reduce_bits(np.full((1, 4), 255.0)), "divide by 255"),
        (lambda: transforms.jpeg(np.zeros((1, 8, 8, 1)), 0), "quality"),
        (lambda: transforms.jpeg(np.zeros((1, 8, 8, 4))), "grey or RGB"),
        (lambda: transforms.gaussian_noise(KEY, np.zeros((1, 4)), -1), "sigma"),
        (lambda: transforms.resize_and_pad(KEY, np.zeros((1, 4))), "rows and columns"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
