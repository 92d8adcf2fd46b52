"""Train one model from a config: ``python scripts/train.py data=mnist model=convnet out=runs/a``.

``jaxtilt.load_classifier("runs/a")`` then gives it back.
"""

import sys

from jaxtilt.cli import main

if __name__ == "__main__":
    if not any(argument.startswith("experiment=") for argument in sys.argv):
        sys.argv.append("experiment=train")
    main()
