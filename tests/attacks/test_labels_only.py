"""The attacks that see only labels, beyond the contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks.methods.from_labels import constants, geometry
from jaxtilt.attacks.methods.from_labels.sensitivity import Sensitivities
from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps import bands, decisions
from jaxtilt.attacks.steps.boundary_walk import Votes
from jaxtilt.norms.linf import LINF
from jaxtilt.pca.cosine import COLOURS, cosine_basis

KEY = jax.random.key(0)
SHAPE = (16, 24, 3)
GREY = np.full((4, *SHAPE), 0.5, np.float32)
BASIS = cosine_basis(*SHAPE[:2])


def service(normal, gap):
    """The labels of a linear model whose boundary is at `gap` along the normal from grey."""

    def labels(images):
        return np.int32((images - 0.5).reshape(len(images), -1) @ normal.ravel() > gap)

    return jt.external(labels, output="labels", classes=2)


def test_a_band_holds_its_own_frequencies_and_colours():
    source = bands.Frequencies()
    # The edges are at 1/8, 1/4, 1/2 and 3/4, so this is the second band of colour.
    drawn = jax.jit(source.draw)(KEY, GREY[0], np.arange(source.count(GREY[0])) == 6)
    waves = scipy.fft.dctn(np.float64(drawn), axes=(0, 1), norm="ortho") @ COLOURS.T
    frequency = np.hypot(np.arange(16)[:, None] / 16, np.arange(24) / 24)[..., None]
    expected = (frequency >= 1 / 8) & (frequency < 1 / 4) & [False, True, True]
    np.testing.assert_array_equal(np.abs(waves) > 1e-5, expected)


def test_components_are_drawn_by_band_and_weight():
    weights = np.arange(BASIS.size) % 2
    source = bands.components(BASIS, weights)
    last = np.arange(source.count(GREY[0])) == source.count(GREY[0]) - 1
    coordinates = BASIS.coordinates(source.draw(KEY, GREY[0], last).ravel())
    assert np.flatnonzero(np.abs(coordinates) > 1e-5).tolist() == list(range(1121, 1152, 2))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": np.ones(3)}, "give basis"),
        ({"basis": np.eye(3)}, "fit_pca"),
        ({"basis": BASIS, "weights": np.ones(3)}, "1152 components"),
        ({"basis": BASIS, "weights": np.zeros(1152)}, "positive"),
        ({"basis": BASIS, "weights": [np.nan] * 1152}, "finite"),
        ({"queries": 0}, "queries"),
    ],
)
def test_bad_settings_are_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        attacks.from_labels(**options)


def test_the_normal_is_the_covariance_of_answers_and_probes():
    offsets = np.random.default_rng(0).normal(size=(9, 5))
    answers = np.where(offsets[:, 0] > -0.5, 1, -1)
    votes = Votes(np.zeros(5), np.zeros(5), 0.0)
    for offset, answer in zip(offsets, answers, strict=True):
        votes = votes.add(offset, answer > 0)
    np.testing.assert_allclose(votes.normal(9), (answers - answers.mean()) @ offsets, atol=1e-5)


def test_sensitivities_are_learnt_from_one_bit_a_probe():
    truth, random = np.float32([0.01, 0.1]), np.random.default_rng(0)

    def learn(known, draw):
        band, slope = draw
        overturned = slope * (band * truth).sum() > constants.OFFSET * known.of(band)
        return known.learnt(band, overturned), known.logs

    draws = np.tile(np.eye(2, dtype=bool), (3000, 1)), random.normal(size=6000)
    logs = jax.lax.scan(learn, Sensitivities.unknown(2), draws)[1]
    np.testing.assert_allclose(np.exp(np.mean(np.array(logs)[1000:], 0)), truth, rtol=0.2)


def test_guesses_reach_classes_that_uniform_noise_never_does():
    image = np.random.default_rng(0).uniform(size=SHAPE).astype(np.float32)
    problem = Problem(None, image, None, None, jnp.int32(10), None, None)
    guess = jax.vmap(lambda key: decisions.first_guess(key, problem))
    guesses = np.clip(jax.jit(guess)(jax.random.split(KEY, 300)), 0, 1)
    colours = guesses.mean((1, 2))
    assert (colours.max(1) < 0.1).any() and (colours.min(1) > 0.9).any()
    assert (np.ptp(colours, axis=1) > 0.8).any()
    assert (np.abs(guesses - (1 - image)).mean((1, 2, 3)) < 0.1).any()


@pytest.mark.slow
def test_a_whole_basis_is_enough_to_find_the_components_that_a_model_reads():
    normal = np.asarray(BASIS.flattest(20).columns()).sum(1) / 20**0.5
    method, goal = attacks.from_labels("l2", 700, basis=BASIS), jt.untargeted([0] * 4)
    outcome = jt.attack(KEY, method, service(normal, 0.02), GREY, goal)
    # Probes from all 1,152 directions alike could come no nearer than 1.75 times the gap.
    assert np.median(outcome.distance) < 1.3 * 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "exact"), [("linf", 0.4 / 6), ("l1", 0.4)])
def test_a_masked_targeted_search_comes_near_the_exact_distance(norm, exact):
    normal, mask = np.zeros(SHAPE, np.float32), np.zeros(SHAPE, bool)
    normal[2, 2:4], normal[10], mask[:4, :6] = 1, 1, True
    method, goal = attacks.from_labels(norm, 600), jt.targeted([1] * 4)
    outcome = jt.attack(KEY, method, service(normal, 0.4), GREY, goal, mask=mask, start=GREY + 0.3)
    assert outcome.success.all() and np.median(outcome.distance) < 1.15 * exact


def test_the_first_ray_in_linf_passes_through_the_start():
    delta = np.random.default_rng(0).laplace(size=SHAPE).astype(np.float32) / 40
    spread, radius = np.sqrt(np.mean(delta**2)), np.abs(delta).max()
    at = geometry.ray(LINF, GREY[0], delta / spread, radius, 0.0, spread)
    np.testing.assert_allclose(at(delta / spread), GREY[0] + delta, atol=1e-6)
