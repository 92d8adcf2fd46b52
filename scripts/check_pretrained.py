"""Compare `load_pretrained`'s logits with those of timm or Transformers, which need PyTorch.

python scripts/check_pretrained.py PHOTOGRAPHS timm/resnet18.a1_in1k google/vit-base-patch16-224
"""

import sys
from pathlib import Path

import numpy as np
import torch
from photographs import crops

import jaxtilt as jt


def original(name: str, inputs: torch.Tensor) -> torch.Tensor:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()(inputs)
    from transformers import ViTForImageClassification

    return ViTForImageClassification.from_pretrained(name).eval()(inputs).logits


if __name__ == "__main__":
    images = crops(sorted(Path(sys.argv[1]).iterdir()), 8)
    for name in sys.argv[2:]:
        module, variables = jt.load_pretrained(name)
        ours = jt.predict(jt.as_classifier(module, variables), images)
        inputs = ((images / 255 - module.mean) / module.deviation).transpose(0, 3, 1, 2)
        with torch.no_grad():
            theirs = original(name, torch.tensor(inputs, dtype=torch.float32)).numpy()
        print(f"{name}: logits differ by at most {np.abs(ours - theirs).max():.1e}")
