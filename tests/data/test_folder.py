import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from jaxtilt.data import load, read_images
from jaxtilt.data.own import pictures

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "mes [photos] d'été"


@pytest.fixture
def fill(root):
    """Write files whose pixels all equal the file's position in the list."""

    def write(paths):
        for value, path in enumerate(paths.split()):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (9, 6), value).save(root / path, "PNG")
        return root

    return write


def contents(data, split):
    return [(image[0, 0, 0], data.classes[label]) for image, label in zip(*split, strict=True)]


@pytest.mark.parametrize("names", ["train test", "train val", "Training Validation"])
def test_split_folders_with_stray_files(names, fill, root):
    train, test = names.split()
    fill(
        f"{train}/cat/a.PNG {train}/cat/more/b.Jpg {train}/e\u0301lan/c.png {test}/élan/d.png "
        f"preview.png {train}/cat/._a.png {train}/.ipynb_checkpoints/e.png __MACOSX/cat/a.png "
        f"{train}/cat/Thumbs.db {train}/notes/read.txt"
    )
    (root / train / "cat" / "loop").symlink_to(root / train)
    data = load("folder", path=root)
    assert (data.name, data.classes) == (root.name, ("cat", "élan"))
    assert contents(data, data.train) == [(0, "cat"), (1, "cat"), (2, "élan")]
    assert contents(data, data.test) == [(3, "élan")]
    assert data.test.images.shape == (1, 6, 9, 1) and data.test.images.flags.c_contiguous


@pytest.mark.parametrize("classes", [("bus", "train"), ("2", "10"), ("<i>", "=1+1")])
def test_class_folders_are_split_by_class(classes, fill):
    labels = np.repeat(classes, 10)
    data = load("folder", path=fill(" ".join(f"{name}/{i}.png" for i, name in enumerate(labels))))
    assert data.classes == classes
    assert sorted(contents(data, data.train) + contents(data, data.test)) == list(enumerate(labels))
    assert np.bincount(data.test.labels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("train", "test", "stray"),
    [
        ("training_set/training_set", "test_set/test_set", ""),
        ("archive/data/Train", "archive/data/Test", "archive/data/valid/a/1.png"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred/1.png"),
        ("dataset/TrainSet", "dataset/TestSet", "samples/1.png"),
        ("train/images", "valid/images", "test/unknown/1.png"),
        ("train", "val", "test/test/1.png train/train/a/1.png train/train/b/1.png"),
        ("train", "test", "copy/train/a/1.png copy/train/b/1.png copy/test/a/1.png"),
    ],
)
def test_nested_splits(train, test, stray, fill):
    paths = f"{train}/a/0.png {train}/b/1.png {test}/a/2.png {test}/b/3.png {stray}"
    data = load("folder", path=fill(paths))
    assert contents(data, data.train) == [(0, "a"), (1, "b")]
    assert contents(data, data.test) == [(2, "a"), (3, "b")]


@pytest.mark.parametrize(
    "paths",
    [
        "a/0.png b/1.png",
        "archive/pets/a/0.png archive/pets/b/1.png archive/preview.png",
        "a/a/0.png b/b/1.png",
        "a/images/0.png b/images/1.png",
        "a/0.png b/1.png pets/a/0.png pets/b/1.png",
        "test/a/0.png test/b/1.png",
        "train/a/0.png train/b/1.png test/2.png",
    ],
)
def test_one_image_per_class_is_all_for_testing(paths, fill):
    data = load("folder", path=fill(paths))
    assert contents(data, data.test) == [(0, "a"), (1, "b")] and not len(data.train.images)


def test_validation_stands_in_for_an_unlabelled_test_split(fill):
    data = load("folder", path=fill("train/a/0.png train/b/1.png val/b/2.png test/3.png"))
    assert contents(data, data.test) == [(2, "b")]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ("1.png 2.png", "no subfolders with images"),
        ("a/1.png a/2.png", "only 'a'"),
        ("train/1.png train/2.png test/1.png", "one subfolder per class"),
        ("train/a/1.png train/b/1.png holdout/a/1.png", "holdout beside it is no split"),
        ("train/a/1.png train/b/1.png test/B/1.png", "'B' has no training images"),
        ("day/a/1.png day/b/1.png night/a/1.png night/b/1.png", "classes could be"),
        ("a/train/1.png a/test/1.png b/train/1.png b/test/1.png", "classes could be"),
        ("train1/a/1.png train1/b/1.png train2/a/1.png train2/b/1.png", "could each be"),
    ],
)
def test_ambiguous_layouts_are_refused(paths, cause, fill):
    with pytest.raises(ValueError, match=cause):
        load("folder", path=fill(paths))


def with_palette(colours):
    image = Image.fromarray(np.arange(54, dtype=np.uint8).reshape(6, 9))
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    ("clean", "image", "suffix"),
    [
        *((COLOUR, Image.fromarray(COLOUR), suffix) for suffix in ("png", "bmp", "tif", "ppm")),
        (COLOUR, Image.fromarray(COLOUR).convert("RGBA"), "png"),
        (COLOUR, Image.fromarray(COLOUR).convert("CMYK"), "tif"),
        (COLOUR, with_palette(COLOUR), "gif"),
        (GREY, with_palette(np.dstack([GREY] * 3)), "png"),
        *((GREY, Image.fromarray(GREY).convert(mode), "png") for mode in ("LA", "RGB", "RGBA")),
        *(
            (GREY, Image.fromarray(GREY * np.uint16(257)), suffix)
            for suffix in ("png", "tif", "pgm")
        ),
        ((GREY > 99) * np.uint8(255), Image.fromarray(GREY > 99), "png"),
        (GREY, Image.fromarray(np.dstack([0 * COLOUR + 255, GREY])), "png"),
        (GREY, Image.fromarray(GREY.astype(np.uint16)), "png"),
        (np.uint8([[0, 51, 255]]), Image.fromarray(np.uint16([[0, 819, 4095]])), "png"),
        (255 - GREY, Image.fromarray(np.dstack([0 * COLOUR, GREY])), "png"),
    ],
)
def test_every_encoding_gives_the_clean_pixels(clean, image, suffix, tmp_path):
    image.save(tmp_path / f"image.{suffix}")
    found = read_images(tmp_path / f"image.{suffix}")
    np.testing.assert_array_equal(found, np.atleast_3d(clean)[None], strict=True)


@pytest.mark.parametrize(("suffix", "tolerance"), [("png", 0), ("tif", 0), ("jpg", 2)])
def test_exif_rotation_is_applied(suffix, tolerance, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned a quarter clockwise.
    options = {"quality": 100} if suffix == "jpg" else {}
    Image.fromarray(np.rot90(GREY)).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    np.testing.assert_allclose(read_images(tmp_path)[0, ..., 0].astype(int), GREY, atol=tolerance)


@pytest.mark.parametrize("side", [5, 100])
def test_grey_files_among_colour_ones_get_three_channels(side, tmp_path, rng):
    images = rng.integers(0, 256, (6, side, side, 3), np.uint8)
    grey = [0, 1, 4]
    images[grey] = images[grey, ..., :1]
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0] if index in grey else image).save(tmp_path / f"{index}.png")
    np.testing.assert_array_equal(read_images(tmp_path), images, strict=True)


def test_white_is_zero_in_sixteen_bits(tmp_path):
    Image.fromarray(GREY * np.uint16(257)).save(tmp_path / "a.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    content = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(content.replace(black_is_zero, white_is_zero))
    np.testing.assert_array_equal(read_images(tmp_path)[0, ..., 0], 255 - GREY)


def test_a_dark_sixteen_bit_picture_is_judged_with_its_set(tmp_path):
    Image.fromarray(np.uint16([[0, 2570]])).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png.*almost black"):
        read_images(tmp_path)
    Image.fromarray(np.uint16([[0, 51400]])).save(tmp_path / "b.png")
    assert read_images(tmp_path).ravel().tolist() == [0, 10, 0, 200]


def test_eight_bit_values_in_a_sixteen_bit_colour_file_are_refused(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, 255, 128, 0))
    content = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixel, b"IEND")))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ValueError, match="almost black"):
        read_images(tmp_path)


def test_colour_profiles_are_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    for name, profile in {"a": srgb, "b": b"damaged", "c": swapped}.items():
        Image.fromarray(COLOUR).save(tmp_path / f"{name}.png", icc_profile=profile)
    images = read_images(tmp_path)
    np.testing.assert_array_equal(images[:2], [COLOUR, COLOUR])
    np.testing.assert_allclose(images[2].astype(int), COLOUR[..., ::-1], atol=1)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "png"), ("L", "tif")],
)
def test_a_turned_photograph_is_reduced_upright(mode, suffix, tmp_path):
    ramp = np.add.outer(np.arange(320) // 4, np.arange(480) // 3).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(ramp)).convert(mode).save(tmp_path / f"a.{suffix}", exif=exif)
    (image,) = read_images(tmp_path, max_side=12)
    means = ramp.reshape(8, 40, 12, 40).mean((1, 3))
    np.testing.assert_allclose(image.mean(-1), means, atol=3)


def test_mixed_shapes_give_their_central_squares(tmp_path):
    wide = np.pad(np.full((40, 60), 200, np.uint8), [(0, 0), (30, 30)])
    for name, pixels in {"a": wide, "b": wide.T, "c": wide[:3, 40:43]}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    np.testing.assert_array_equal(read_images(tmp_path, max_side=8), np.full((3, 8, 8, 1), 200))


def test_mixed_sizes_are_named(fill, root):
    Image.new("L", (6, 9)).save(fill("a/1.png b/2.png") / "b" / "3.png")
    with pytest.raises(ValueError, match=r"(?=.*[12]\.png is 9×6)(?=.*3\.png is 6×9)"):
        load("folder", path=root)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp"])
def test_a_truncated_picture_is_named(suffix, tmp_path, rng):
    file = tmp_path / f"broken.{suffix}"
    Image.fromarray(rng.integers(0, 256, (40, 40, 3), np.uint8)).save(file)
    whole = file.read_bytes()
    for size in (0, *rng.integers(1, len(whole) - 30, 10)):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"Cannot read .*{file.name}"):
            read_images(tmp_path)


@pytest.mark.parametrize(
    ("options", "pixels", "cause"),
    [
        ({"save_all": True, "append_images": [Image.fromarray(~GREY)]}, GREY, "several frames"),
        ({}, GREY.astype(np.float32), "no fixed range"),
    ],
)
def test_pictures_with_no_single_reading_are_refused(options, pixels, cause, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "scan.tif", **options)
    with pytest.raises(ValueError, match=cause):
        read_images(tmp_path)


def test_too_much_data_is_refused_before_decoding(fill, root, monkeypatch):
    fill("train/a/1.png train/b/2.png test/b/3.png")
    (root / "test" / "b" / "3.png").write_text("never read")
    monkeypatch.setattr(pictures, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match=r"3 images of 9×6 .* limit"):
        load("folder", path=root)


def test_an_empty_folder_has_no_images(tmp_path):
    with pytest.raises(ValueError, match="no image files"):
        read_images(tmp_path)
