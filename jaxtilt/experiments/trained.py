from jaxtilt.experiments.common.trained import *  # noqa: F403
