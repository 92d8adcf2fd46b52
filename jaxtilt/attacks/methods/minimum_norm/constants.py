"""The constants of the minimum-norm search. docs/minimum_norm.md has the equations.

Unless a comment says otherwise, they were tuned on training images of MNIST and CIFAR-10, with the
tuning models of scripts/benchmark_models.py.
"""

# The size of the random gradient that takes the place of a zero one.
NUDGE = 1e-20

# Rounds
# The steps of a round where gradients are dense, and where they are sparse. Other norms take L2's.
ROUND_LENGTHS = {"l2": (18, 40), "linf": (28, 40), "l1": (38, 44), "l0": (36, 48)}
# A round towards a target has at least this many.
TARGETED_LENGTH = 32
# The steps at temperature 0 that end a round, and those that a round without a success may add.
COLD_STEPS, OVERTIME = 2, 8
# The rounds beyond `effort` for a search that has found nothing, or has not converged.
RETRIES = 4
# A round that starts from the best point so far begins at this temperature.
REFINING_TEMPERATURE = 0.5
# A round is abandoned if, a third of the way through, its radius is this far behind the best one's.
LAGGING = 1.1
# A round has converged if its last third left more than this share of the distance. Late gains
# are the rule where gradients are sparse.
CONVERGED, CONVERGED_IF_SPARSE = 0.92, 0.75
# A round that follows a failure starts this share of the box's diameter away.
RESTART_DISTANCE = 0.1
# The likeliest classes, which later rounds aim at in turn, as in AutoAttack.
RIVALS = 9

# The soft margin. At temperature 1, rivals within this share of the clean margin are blended.
BLEND, BLEND_IF_TARGETED, MORE_BLEND_IF_SPARSE, LEAST_BLEND = 0.1, 0.2, 0.3, 1e-4

# The width of a ReLU's smooth step at temperature 1. It falls with the temperature's square.
WIDTH, MORE_WIDTH_IF_SPARSE = 0.03, 0.4

# The direction, in a convex norm
# An untargeted search turns at this rate at temperature 1. Every search turns at least at the next.
SHARP_TURN, LEAST_TURN = 4.0, 0.02
# The small entries of a sparse gradient mark values that matter once they have moved far. So in
# L2 a hot search lowers the gradient's exponent by this much, times a power of the temperature.
FLATTENING, FLATTENING_DECAY = 0.3, 1.5
# The gradient's exponent in L∞: between the gradient itself and its sign.
LINF_EXPONENT = 0.25

# The radius
# The first is at most this share of the box's diameter, and any other at most this multiple of it.
FIRST_RADIUS, FIRST_RADIUS_IN_LINF, LARGEST_RADIUS = 0.15, 0.3, 4.0
# The search aims this share beyond the boundary.
OVERSHOOT = 5e-4
# A step changes the radius by at most this factor when cold, and by this much more when hot.
TRUST, TRUST_IF_HOT = 1.03, 0.3
# Until the first success it may grow by this factor, and by this much more once the aim is steady.
GROWTH, GROWTH_IF_STEADY = 1.1, 0.4

# Towards a target, in a convex norm. Tuned on MLPs with 300 to 500 classes, and on ResNet-18.
# In L2 the first radius is this share of the linear estimate. A deep model's margin rises mostly as
# the direction turns, and a search that starts too far out spends its round on coming back.
FIRST_SHARE = 0.35
# The radius stays within this factor of the estimate. Overtime raises that by the next factor.
SECANT_LIMIT, LIMIT_IN_OVERTIME = 1.1, 2.0
# A round has stalled if the limit held it back for this share of its steps. The next is this many
# times longer, at most this many times over.
STALLED, STRETCH, MOST_STRETCHES = 0.55, 4, 2
# A round has converged if its last third left more than this share of the distance and the radius.
CONVERGED_IF_TARGETED = 0.8

# L0
# The gradient's exponent, and the rate of its running mean when cold and added when hot.
L0_EXPONENT, L0_RATE, L0_RATE_IF_HOT = 0.5, 0.075, 0.15
# Deep models reward keeping the values already chosen, and shallow ones do not. So in one round of
# every three, the running mean forgets those more slowly.
LOYAL_EVERY, LOYALTY = 3, 0.8
# The first count is this multiple of the linear estimate, and at most this share of the values.
FIRST_COUNT, LARGEST_FIRST_SHARE = 2.0, 0.03
# The count grows by this factor until the first success, and a success keeps at least this share.
COUNT_GROWTH, LEAST_KEPT = 1.4, 0.6
# A trial moves the chosen values at least this far to their extremes, and this many times as many
# runners-up at most this far. There are no trials below this temperature.
TRIAL_STRENGTH, RUNNERS_UP, RUNNER_UP_STRENGTH, COLDEST_TRIAL = 0.3, 6, 0.5, 0.15

# L1
# The weight of the earlier gradients, and the steepest value's step at temperatures 1 and 0.
L1_MOMENTUM, L1_STRIDE, L1_LAST_STRIDE = 0.25, 1.2, 0.02
# At temperature 1 each value's step varies at random by this share.
JITTER, MORE_JITTER_IF_SPARSE = 0.2, 0.4
# The first radius is this share of the linear estimate, and at most this multiple of √n. From a
# small one the search finds the nearest class.
L1_FIRST_SHARE, L1_FIRST_RADIUS = 0.6, 0.5
# Further radius is taken to gain at least this share of what the radius has gained on average.
L1_LEAST_SLOPE = 0.3
# Single values move far, so the ReLUs' steps are wider, and late gains are the rule.
L1_WIDTH, L1_MORE_WIDTH_IF_SPARSE, L1_CONVERGED = 0.1, 0.6, 0.75
