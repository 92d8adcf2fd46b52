import jax
import pytest


@pytest.fixture(scope="module")
def quick_compilation():
    """For modules that compile many programs for tiny models."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
