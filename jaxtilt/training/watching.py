"""Following a training run from outside."""

import contextlib
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

FLUSH_SECONDS = 2

OnEpoch = Callable[[dict[str, Any]], object]
"""Is called after each epoch with ``epoch``, ``loss``, ``train_accuracy`` and any other metrics."""


@contextlib.contextmanager
def tensorboard(folder: str | os.PathLike[str]) -> Iterator[OnEpoch]:
    """Yields an ``on_epoch`` callback that writes each metric as a TensorBoard curve.

    It needs the ``tensorboard`` extra. Metrics that name their ``model``, as those of an experiment
    do, go to a subfolder of that name.

    Args:
        folder: what to give to ``tensorboard --logdir``.
    """
    if find_spec("tensorboardX") is None:
        raise ImportError(
            'TensorBoard needs an extra. In the checkout: pip install ".[tensorboard]"'
        )
    from tensorboardX import SummaryWriter

    root = Path(folder).expanduser().absolute()
    writers: dict[str, SummaryWriter] = {}

    def write(metrics: dict[str, Any]) -> None:
        model = metrics.get("model", "")
        if model not in writers:
            writer = SummaryWriter(os.fspath(root / model), flush_secs=FLUSH_SECONDS)
            writers[model] = open_writers.enter_context(writer)
        for name, value in metrics.items():
            if name != "epoch" and not isinstance(value, str | None):
                writers[model].add_scalar(name, float(value), metrics["epoch"])

    with contextlib.ExitStack() as open_writers:
        yield write
