"""The constants of `from_labels`, chosen on training images of MNIST and CIFAR-10.

Lengths are relative to the perturbation's own, and radii are compared by their logarithms.
"""

# The opening: the halvings towards the clean image from the first success, then the most tries of
# other rays, their share of the budget at most, and how much nearer each of them has to be.
HALVINGS = 7
OTHER_RAYS, OTHER_RAYS_SHARE, NEARER = 36, 0.05, 0.85

# A probe's length, which falls to a share of that over the last part of the budget.
PROBE, LAST_PROBE, LAST_PART = 0.32, 0.15, 0.25
# A probe in an insensitive band is longer, by at most this factor.
LONGEST_PROBE = 1.6
# Probes shrink as this power of the radius while it is above its lowest, to this share at most.
CAUTION, MOST_CAUTION = 1.5, 0.3

# A query lies this many deviations of its probe's effect inside or outside the boundary.
OFFSET = 0.45
# A turn is this share of the best one for a flat boundary, and at most this share of its probe.
# The boundary around a target is more curved, so there it is shorter.
TURN, LONGEST_TURN, LONGEST_TARGETED_TURN = 0.55, 0.3, 0.16
# Each answer moves the radius by this many deviations, and by this much at most.
TRACKING, LARGEST_MOVE = 0.2, 0.2
# The radius also falls by this share of what a turn should gain, up to this share of a move.
FORESIGHT, MOST_FORESIGHT = 0.55, 0.33
LARGEST_RADIUS = 2.0

# Every band's sensitivity at first, and its limits.
FIRST_SENSITIVITY, LEAST_SENSITIVITY, MOST_SENSITIVITY = 0.3, 1e-4, 0.7
# After n probes a band learns at the rate RATE / (n + DELAY), or the least one. All bands also
# learn from each other's probes.
RATE, DELAY, LEAST_RATE, SHARED_RATE = 0.5, 4.0, 0.025, 0.01
# A band is drawn in proportion to this power of its sensitivity, whose logarithm is first raised
# by OPTIMISM / sqrt(n + 1). A share of the draws is uniform.
GREED, OPTIMISM, EXPLORATION = 3.5, 0.5, 0.06

# Probes are stronger where the perturbation is: as this power of its blurred energy, plus a floor.
# The blur's deviation is a share of the image's side.
FOCUS, FOCUS_FLOOR, BLUR = 0.3, 0.2, 0.05
# They are also stronger in the middle, by exp(-CENTRE * distance²), with the side as the unit.
CENTRE = 1.2

# In L∞ the direction is multiplied by this, from the first query to the last, and clipped to ±1.
FIRST_HARDNESS, LAST_HARDNESS = 1.0, 2.6
# Its gain begins at that of the first success and grows by this factor a query, up to the last
# number, so that the search sets out from a `start` without leaping over its class.
GAIN_GROWTH, LARGEST_GAIN = 1.005, 10.0
# In L∞ a turn counts only this much in values that the probe left at their bound.
AT_BOUND = 0.3
# In L1 and L0 the perturbation goes from dense to sparse between these shares of the budget, as
# its gain rises to this.
DENSE_UNTIL, SPARSE_FROM, LAST_GAIN = 0.2, 0.8, 1.0
