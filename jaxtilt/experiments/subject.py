from jaxtilt.experiments.common.subject import *  # noqa: F403
