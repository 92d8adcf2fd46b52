import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxtilt as jt


def pictures(count, shape, seed=0):
    """Smooth uint8 images, whose axes have correlations of different lengths."""
    noise = np.random.default_rng(seed).standard_normal((count, *shape))
    field = ndimage.gaussian_filter(noise, (0, 1.0, 0.7, 0.8)[: noise.ndim])
    return np.uint8(np.clip(128 + 30 * field / field.std(), 0, 255))


def kronecker_basis(images):
    """The definition in float64, with every component written out."""
    centred = images.reshape(*images.shape[:3], -1) / 255
    centred -= centred.mean(0)
    matrix = np.ones((1, 1))
    for axis in (1, 2, 3):
        lines = np.moveaxis(centred, axis, 0).reshape(centred.shape[axis], -1)
        matrix = np.kron(matrix, np.linalg.eigh(lines @ lines.T)[1])
    variances = (centred.reshape(len(images), -1) @ matrix).var(0, ddof=1)
    order = np.argsort(-variances)
    return matrix[:, order], variances[order]


IMAGES = pictures(50, (6, 5, 3))


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0]], ids=["colour", "grey"])
def test_it_is_the_kronecker_product_of_each_axis_pca(images):
    basis, (matrix, variances) = jt.fit_pca(images, separable=True), kronecker_basis(images)
    rows = images.reshape(len(images), -1) / 255
    np.testing.assert_allclose(basis.mean, rows.mean(0), atol=1e-6)
    np.testing.assert_allclose(basis.variances, variances, rtol=1e-3)
    signs = np.sign(np.diag(matrix.T @ basis.columns()))
    np.testing.assert_allclose(basis.columns(), matrix * signs, atol=1e-4)
    coordinates = (rows - rows.mean(0)) @ matrix * signs
    np.testing.assert_allclose(basis.project(images), coordinates, atol=1e-4)
    np.testing.assert_allclose(basis.unproject(coordinates), rows, atol=1e-4)


def test_chunks_floats_and_transformations_give_the_same_basis(monkeypatch):
    whole = jt.fit_pca(IMAGES, separable=True)
    monkeypatch.setattr("jaxtilt.pca.separable.chunk_size", lambda images: 16)
    streamed = jt.fit_pca(IMAGES / 255, separable=True)
    stacked = jax.jit(jax.vmap(lambda x: jt.fit_pca(x, separable=True)))(IMAGES[None])
    for found in (streamed.project(IMAGES), jax.pmap(jt.Basis.project)(stacked, IMAGES[None])[0]):
        np.testing.assert_allclose(found, whole.project(IMAGES), atol=1e-4)


def test_photographs_get_it_by_default_in_memory_of_a_few_images():
    photographs = jax.ShapeDtypeStruct((500, 512, 512, 3), np.uint8)
    assert jax.eval_shape(jt.fit_pca, photographs).separable and not jt.fit_pca(IMAGES).separable
    memory = jax.jit(jt.fit_pca).lower(photographs).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 50e6


def test_a_saved_basis_is_the_same(tmp_path):
    basis = jt.fit_pca(IMAGES, separable=True)
    jt.save_basis(tmp_path / "basis.safetensors", basis)
    jax.tree.map(
        np.testing.assert_array_equal, jt.load_basis(tmp_path / "basis.safetensors"), basis
    )


def test_what_does_not_fit_is_named():
    with pytest.raises(ValueError, match=r"shape \(6, 5, 3\), not \(5, 6, 3\)"):
        jt.fit_pca(IMAGES, separable=True).project(IMAGES.swapaxes(1, 2))
    with pytest.raises(ValueError, match="rows, columns"):
        jt.fit_pca(IMAGES.reshape(50, -1), separable=True)
    with pytest.raises(ValueError, match="separable=False"):
        jt.fit_pca(np.zeros((2, 80, 80, 3), np.uint8), separable=False)
