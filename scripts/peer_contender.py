"""The PyTorch side of `benchmark_attacks.py`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import outside_models
import torch
from peers import Peer

# On a CPU a peer's calls take turns with these batch sizes, and the fastest call counts.
CPU_BATCHES = (100, 25)


class Twin(torch.nn.Module):
    """The PyTorch model, in its faster channels-last layout, counting what it is asked."""

    def __init__(self, path: Path, device: str) -> None:
        super().__init__()
        self.function = outside_models.torch_classifier(path, device)
        # torchattacks reads the device from a parameter.
        self.marker = torch.nn.Parameter(torch.zeros(1, device=device), requires_grad=False)
        self.passes = self.gradients = 0
        self.eval()

    def forward(self, x: Any) -> Any:
        logits = self.function(x)
        self.passes += len(x)
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, gradient: Any) -> None:
        self.gradients += len(gradient)


class PeerContender:
    """A peer's attack. The clock starts with the images on the device and the model warm."""

    def __init__(self, attack: Peer, path: Path) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.attack, self.model = attack, Twin(path, self.device)

    def run(self, images: np.ndarray, labels: np.ndarray, turn: int = 0) -> dict[str, Any]:
        x = torch.tensor(images.transpose(0, 3, 1, 2).copy(), device=self.device)
        y = torch.tensor(labels, device=self.device)
        size = len(x) if x.is_cuda else CPU_BATCHES[turn % len(CPU_BATCHES)]
        self.model(x[:size].clone().requires_grad_()).sum().backward()
        self.model.passes = self.model.gradients = 0
        torch.manual_seed(0)
        began = time.perf_counter()
        batches = zip(x.split(size), y.split(size), strict=True)
        found = torch.cat([self.attack(self.model, *batch).detach() for batch in batches])
        result = found.cpu().numpy().transpose(0, 2, 3, 1)
        seconds = time.perf_counter() - began
        spent = {"passes": self.model.passes, "gradients": self.model.gradients}
        return {"images": result, "classes": self.classes(found), "seconds": seconds, **spent}

    def classes(self, x: torch.Tensor) -> np.ndarray:
        """The verdict, in full float32, which cuDNN does not use by default."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.no_grad():
            batches = x.to(self.device).split(CPU_BATCHES[0])
            return torch.cat([self.model(batch).argmax(1) for batch in batches]).cpu().numpy()

    def device_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device == "cuda" else None
