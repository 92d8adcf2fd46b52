import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt import auditing
from jaxtilt.pca import tiles


def test_the_filter_zeroes_the_chosen_coordinates_and_no_others(digits):
    remove = np.arange(784) % 7 == 0
    before = digits.basis.project(digits.images[:8])
    after = digits.basis.project(auditing.input_filter(digits.basis, remove)(digits.images[:8]))
    np.testing.assert_allclose(after, before * ~remove[None], atol=1e-4)


def test_a_saved_filter_gives_the_same_logits(digits, tmp_path):
    remove = auditing.low_variance(digits.basis, 0.05)
    auditing.save_filter(tmp_path / "f.safetensors", digits.basis, remove)
    loaded = auditing.load_filtered(tmp_path / "f.safetensors", digits.classifier)
    made = jt.filtered(digits.classifier, digits.basis, remove)
    np.testing.assert_array_equal(*(jt.predict(f, digits.images[:8]) for f in (loaded, made)))


def test_low_variance_takes_as_many_components_as_fit(axes):
    mask, shares = auditing.low_variance(axes, 0.01), axes.variances / axes.variances.sum()
    assert shares[-mask.sum() :].sum() <= 0.01 < shares[-mask.sum() - 1 :].sum()
    assert mask[-mask.sum() :].all()


@pytest.mark.parametrize("shape", [(8, 12, 3), (9, 11, 3)])
def test_tiles_are_patches_and_join_up_again(shape):
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    rows = tiles.split(images, 48)
    np.testing.assert_array_equal(rows[1, 1], images[1, :4, 4:8].ravel())
    np.testing.assert_array_equal(tiles.join(rows, shape), images)


def test_indices_are_not_taken_for_a_mask(axes):
    with pytest.raises(ValueError, match="64 booleans"):
        auditing.input_filter(axes, np.arange(64))
