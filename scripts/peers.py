"""Import the peers of the benchmark without their optional dependencies.

adv-lib imports visdom and torchvision, and Foolbox GitPython, for features that no attack here
uses. Empty modules stand in for them, so nothing can open a connection.
"""

import sys
from unittest.mock import MagicMock

for _name in ("visdom", "torchvision", "git"):
    sys.modules.setdefault(_name, MagicMock())
