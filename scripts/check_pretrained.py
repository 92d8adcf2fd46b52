"""Compare `load_pretrained`'s logits with those of timm or Transformers, which need PyTorch.

python scripts/check_pretrained.py PHOTOGRAPHS timm/resnet18.a1_in1k google/vit-base-patch16-224
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from photographs import crops

import jaxtilt as jt


def original(name: str, inputs: Any) -> Any:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()(inputs)
    from transformers import ViTForImageClassification

    return ViTForImageClassification.from_pretrained(name).eval()(inputs).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photographs", type=Path, help="a folder of them")
    parser.add_argument("names", nargs="+", help="repositories on the Hub, or folders")
    options = parser.parse_args()
    import torch

    images = crops(sorted(options.photographs.iterdir()), 8)
    for name in options.names:
        module, variables = jt.load_pretrained(name)
        ours = jt.predict(jt.as_classifier(module, variables), images)
        inputs = ((images / 255 - module.mean) / module.deviation).transpose(0, 3, 1, 2)
        with torch.no_grad():
            theirs = original(name, torch.tensor(inputs, dtype=torch.float32)).numpy()
        print(f"{name}: logits differ by at most {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main()
