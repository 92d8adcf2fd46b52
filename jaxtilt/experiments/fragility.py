from jaxtilt.experiments.measures.fragility import *  # noqa: F403
