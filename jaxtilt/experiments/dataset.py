from jaxtilt.experiments.common.dataset import *  # noqa: F403
