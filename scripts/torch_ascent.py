"""The PyTorch side of `benchmark_ascent.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import outside_models
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def ascend(
    model: Any,
    images: Any,
    targets: Any,
    confidence: float,
    step: float,
    bisections: int,
    batch: int,
) -> np.ndarray:
    """The distance for each image, infinite on failure."""

    def log_confidence(x: Any, rows: Any) -> Any:
        return model(x).log_softmax(1).gather(1, targets[rows, None])[:, 0]

    now, before, needed = images.clone(), images.clone(), np.log(confidence)
    everything = active = torch.arange(len(images), device=DEVICE)
    for _ in range(2000):
        unfinished = []
        for rows in active.split(batch):
            x = now[rows].requires_grad_()
            score = log_confidence(x, rows)
            (gradient,) = torch.autograd.grad(score.sum(), x)
            going = (score < needed).nonzero()[:, 0]
            rows, x, gradient = rows[going], x.detach()[going], gradient[going]
            size = torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True).clamp_min(1e-20)
            before[rows], now[rows] = x, (x + gradient * (step / size)).clamp_(0, 1)
            unfinished.append(rows)
        if not len(active := torch.cat(unfinished)):
            break
    with torch.no_grad():
        for rows in everything.split(batch):
            low, high = before[rows], now[rows]
            for _ in range(bisections):
                middle = (low + high) / 2
                met = (log_confidence(middle, rows) >= needed).view(-1, 1, 1, 1)
                low, high = torch.where(met, low, middle), torch.where(met, middle, high)
            now[rows] = high
    distances = torch.linalg.vector_norm(now - images, dim=(1, 2, 3))
    distances[active] = np.inf
    return distances.cpu().numpy()


def dense_twin(params: dict[str, Any]) -> torch.nn.Module:
    layers: list[Any] = [torch.nn.Flatten()]
    for _, weights in sorted(params.items()):
        linear = torch.nn.Linear(*weights["kernel"].shape)
        linear.weight.data = torch.tensor(np.array(weights["kernel"].T))
        linear.bias.data = torch.tensor(np.array(weights["bias"]))
        layers += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1]).requires_grad_(False).to(DEVICE)


def prepared(
    weights: str | dict[str, Any],
    factor: float,
    images: np.ndarray,
    targets: np.ndarray,
    confidence: float,
) -> Callable[[float, int], np.ndarray]:
    """`ascend` as a function of the step and the bisections, for a file or an MLP's parameters."""
    outside = isinstance(weights, str)
    twin = outside_models.torch_classifier(weights, DEVICE) if outside else dense_twin(weights)
    pixels = torch.tensor(images / np.float32(255), device=DEVICE).permute(0, 3, 1, 2)
    classes = torch.tensor(targets, device=DEVICE).long()
    torch.backends.cudnn.benchmark = False  # the batch shrinks, so tuning would never pay off
    batch = 50 if DEVICE == "cpu" and outside else 1000
    return partial(ascend, lambda x: twin(x) * factor, pixels, classes, confidence, batch=batch)
