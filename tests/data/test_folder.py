import numpy as np
import pytest
from PIL import Image

from jaxtilt.data import load, pictures, read_images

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


def test_validation_stands_in_for_an_unlabelled_test_split(fill):
    data = load("folder", path=fill("train/a/0.png train/b/1.png val/b/2.png test/3.png"))
    assert contents(data, data.test) == [(2, "b")]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ("1.png 2.png", "no subfolders with images"),
        ("a/1.png a/2.png", "only 'a'"),
        ("train/1.png train/2.png test/1.png", "one subfolder per class"),
        ("train/a/1.png train/b/1.png test/1.png", "no test or val folder with class subfolders"),
        ("train/a/1.png train/b/1.png holdout/a/1.png", "no test or val"),
        ("train/a/1.png train/b/1.png test/B/1.png", "'B' has no training images"),
        ("s_train/a/1.png s_train/b/1.png s_test/a/1.png s_test/b/1.png", "classes could be"),
        ("wrapper/a/1.png wrapper/b/1.png", "classes could be wrapper or"),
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
