"""Hands the command line to Hydra."""

import os
import sys
import warnings

import hydra

from jaxtilt.cli import job
from jaxtilt.cli.arguments import hydra_arguments
from jaxtilt.cli.catalogue import CONFIGS
from jaxtilt.cli.errors import short_errors


def launch(arguments: list[str]) -> None:
    """Composes the configs and runs one job, or a sweep through the chosen launcher."""
    with short_errors():
        task = job.show if "--check" in arguments else job.run
        # Hydra reads sys.argv, and with this variable it raises errors instead of printing them.
        sys.argv[1:] = hydra_arguments([word for word in arguments if word != "--check"])
        os.environ["HYDRA_FULL_ERROR"] = "1"
        # Hydra 1.4's notices about 1.5, which is not supported, are nothing a user can act on.
        warnings.filterwarnings("ignore", r"(?s).*\bin Hydra 1\.5")
        hydra.main(str(CONFIGS), "config", version_base="1.3")(task)()
