import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.pca.dense import ALIASED_WIDTH, MAX_DIMENSION


def steep(seed, count, size, decades):
    """Features whose variances fall over `decades`, along random directions."""
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((size, size)))[0]
    deviations = np.logspace(0, -decades / 2, size)
    return ((random.standard_normal((count, size)) * deviations) @ rotation + 3).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [50, 2500])
def test_diagonalises_the_float64_covariance(seed, count):
    images = np.random.default_rng(seed).integers(0, 256, (count, 4, 3, 2), np.uint8)
    rows = images.reshape(count, -1) / 255
    mean, components, variances = map(np.asarray, jt.fit_pca(images))
    np.testing.assert_allclose(mean, rows.mean(0), atol=1e-6)
    np.testing.assert_allclose(components.T @ components, np.eye(24), atol=1e-5)
    rotated = components.T @ np.cov(rows.T) @ components
    np.testing.assert_allclose(rotated, np.diag(variances), atol=1e-6)
    assert (np.diff(variances) <= 0).all()
    assert (components.max(0) >= -components.min(0)).all()


def test_the_smallest_components_are_accurate_where_one_eigh_is_not():
    data = steep(0, 4000, 900, decades=7.5)
    covariance = np.cov(data.T.astype(np.float64))

    def excess(last):
        last = np.asarray(last, np.float64)
        return np.trace(last.T @ covariance @ last) / np.linalg.eigvalsh(covariance)[:32].sum()

    naive = jax.numpy.linalg.eigh(covariance.astype(np.float32))[1][:, :32]
    assert excess(jt.fit_pca(data).components[:, -32:]) < 1.01 < excess(naive)


def test_spare_coordinates_leave_no_trace():
    images = np.random.default_rng(0).integers(0, 256, (600, ALIASED_WIDTH), np.uint8)
    images[:, 5] = 9
    _, components, variances = map(np.asarray, jt.fit_pca(images))
    np.testing.assert_array_equal(components[:, -1], np.eye(ALIASED_WIDTH)[5])
    rebuilt = components * variances @ components.T
    np.testing.assert_allclose(rebuilt, np.cov(images.T / 255), atol=1e-6)


def test_constant_pixels_come_last_in_a_fixed_order():
    images = np.random.default_rng(0).integers(0, 256, (100, 12), np.uint8)
    images[:, [2, 7, 9]] = [0, 255, 31]
    for data in (images, images[::-1], images / 255):
        basis = jt.fit_pca(data)
        np.testing.assert_array_equal(basis.components[:, -3:], np.eye(12)[:, [9, 7, 2]])
        np.testing.assert_array_equal(basis.variances[-3:], 0)
        np.testing.assert_allclose(basis.components.T @ basis.components, np.eye(12), atol=1e-5)


def test_jit_and_vmap_agree_with_the_streamed_fit():
    sets = np.stack([steep(seed, 1500, 8, decades=2) for seed in range(2)])
    together = jax.jit(jax.vmap(jt.fit_pca))(sets)
    for index, data in enumerate(sets):
        for batched, single in zip(together, jt.fit_pca(data), strict=True):
            np.testing.assert_allclose(batched[index], single, atol=1e-4)


def test_working_memory_does_not_grow_with_the_number_of_images():
    def scratch(count):
        images = jax.ShapeDtypeStruct((count, 64), np.uint8)
        return jax.jit(jt.fit_pca).lower(images).compile().memory_analysis().temp_size_in_bytes

    assert scratch(604_388) < 1.1 * scratch(5_000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((1, 4), np.uint8), "at least two"),
        (np.full((3, 4), np.nan), "NaN"),
        (np.full((3, 4, 4, 1), 200.0), "divide by 255"),
        (np.zeros((2, 3, 8, 8), np.uint8), "channels first"),
        (np.zeros((2, MAX_DIMENSION + 1), np.uint8), "at most"),
    ],
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        jt.fit_pca(data)


@pytest.mark.slow
@pytest.mark.skipif(
    not Path(os.environ.get("JAXTILT_DATA", "nowhere"), "cifar10").exists(),
    reason="JAXTILT_DATA has no cifar10",
)
def test_cifar10s_last_components_hold_no_more_variance_than_float64s():
    images = jt.data.load("cifar10").train.images[:10_000]
    covariance = np.cov(images.reshape(len(images), -1) / 255, rowvar=False)
    last = np.float64(jt.fit_pca(images).components[:, -32:])
    assert np.trace(last.T @ covariance @ last) < 1.01 * np.linalg.eigvalsh(covariance)[:32].sum()
