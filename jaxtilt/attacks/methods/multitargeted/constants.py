"""The constants of the multi-targeted search. docs/attacks.md describes it.

They were tuned on training images, with the six tuning models of scripts/benchmark_models.py.
"""

# Steps
MOST_STEPS = 600
# The opening run against all classes, a class's first run, and its later ones, which grow.
OPENING_STEPS, SCREENING_STEPS, USUAL_STEPS, MORE_STEPS = 6, 4, 12, 2
# The classes that are screened, as in AutoAttack.
SCREENED = 9

# One step, at temperature 1. Each of these falls with the temperature's square.
# The step's length in units of ε, and the share of it that is left at temperature 0.
STRIDE, LAST_STRIDE = 5.0, 0.02
MOMENTUM = 0.5
# The width of a ReLU's smooth step. It is narrower in the opening run, and varies over later ones
# between these powers of two.
WIDTH, OPENING_WIDTH, WIDTH_POWERS = 0.2, 0.1, (-2, 1)
# Rivals within this share of the clean margin are blended, in a run against all classes.
BLEND, LEAST_BLEND = 0.05, 1e-4
# In every other run this share of the values is drawn afresh, down to the next temperature.
REDRAWN, COLDEST_REDRAW = 0.2, 0.3

# Starts. Of this many runs towards the leading class, one starts at random, one polishes the best
# point, and the others repaint a square of it.
CYCLE = 5
POLISHING_TEMPERATURE, REPAINTING_TEMPERATURE = 0.4, 0.7
REPAINTED_AREAS = (0.1, 0.5)

# The doubt about a class's best lead: this multiple of the disagreement between runs, and this
# share of how far the lead has risen. The disagreement is a running mean at this rate.
DOUBT_PER_DISAGREEMENT, DOUBT_PER_RISE, DISAGREEMENT_RATE = 3.0, 0.3, 0.3

# L1
# The opening run's steps, and how many times longer than usual the others are.
L1_OPENING_STEPS, L1_STRETCH = 16, 1.25
# The steepest value's step at temperature 1, in units of the most that one value can change.
L1_FIRST_STRIDE, L1_STRIDE_RANGE, L1_STRIDE_IF_SPARSE = 1.5, (0.2, 20.0), 8.0
# Its logarithm follows the gradients' agreement, less this, at this rate.
L1_AGREEMENT, L1_ADAPTING = 0.6, 1.5
L1_MOMENTUM = 0.25
# At temperature 1 each value's step varies at random by this share.
JITTER, MORE_JITTER_IF_SPARSE = 0.3, 0.2
# The factor on the ReLUs' widths.
L1_WIDENING_IF_SPARSE = 8.0
