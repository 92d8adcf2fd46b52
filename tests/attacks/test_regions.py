"""Under a mask, an attack spends all of its length and all of its queries inside it."""

import jax
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps import starts
from jaxtilt.attacks.steps.windows import window

KEY = jax.random.key(0)
SHAPE = (16, 16, 3)
GREY = np.full((1, *SHAPE), 0.5, np.float32)
WEIGHT = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
# One channel of a patch, and two patches in opposite corners.
PATCH, CORNERS = np.zeros((2, *SHAPE), bool)
PATCH[9:13, 2:6, 1] = True
CORNERS[:2, :2] = CORNERS[-2:, -2:] = True


@jax.jit
def windows(region, area):
    places = np.stack(np.mgrid[0:1:16j, 0:1:16j], -1).reshape(-1, 2)
    return jax.vmap(lambda place: window(place, SHAPE, area, region).mask())(places)


def test_windows_are_placed_and_sized_within_a_patch():
    found = np.asarray(windows(PATCH, 0.25))[..., 0]
    assert (found.sum((1, 2)) == 4).all()
    np.testing.assert_array_equal(found.any(0), PATCH.any(-1))


def test_small_windows_visit_every_pixel_of_a_scattered_region_and_no_other():
    np.testing.assert_array_equal(np.any(windows(CORNERS, 0.01), 0)[..., 0], CORNERS.any(-1))


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_random_points_have_their_full_length_inside_the_mask(norm):
    problem, measure = Problem(None, GREY[0], *[None] * 5, mask=PATCH), jt.norms.as_norm(norm)
    draws = starts.random_start, starts.extreme_point
    for point in jax.jit(lambda: [draw(KEY, problem, measure, 0.3) for draw in draws])():
        assert not (np.asarray(point) - 0.5)[~PATCH].any()
        assert measure.length(point - 0.5) == pytest.approx(0.3, rel=0.05)


SLOPES = np.sort(np.abs(WEIGHT[PATCH]))[::-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "gap", "distance"),
    [
        (attacks.square(0.1, steps=200), 0.095 * SLOPES.sum(), 0.1),
        (attacks.square(0.3, "l2", steps=300), 0.22 * np.linalg.norm(SLOPES), 0.3),
        (attacks.square(1.0, "l1", steps=200), 0.42 * SLOPES[:2].sum(), 1),
        (attacks.jsma(), 0.49 * np.sort(WEIGHT[PATCH])[-2:].sum(), 2),
        (attacks.carlini_wagner("l0"), 0.49 * SLOPES[:3].sum(), 3),
    ],
    ids=["square_linf", "square_l2", "square_l1", "jsma", "carlini_wagner_l0"],
)
def test_a_search_finds_nearly_all_that_a_patch_can_gain_on_a_linear_model(method, gap, distance):
    def linear(images):
        return ((images - 0.5) * WEIGHT[None]).sum((1, 2, 3)) - gap

    outcome = jt.attack(KEY, method, linear, GREY, jt.untargeted([0]), mask=PATCH)
    assert outcome.distance[0] <= distance * (1 + 1e-6)
