"""The scaling and cropping that a timm or Transformers config asks for."""

from collections.abc import Mapping
from typing import Any

from PIL.Image import Resampling

from jaxtilt.data.framing import Framing, Size

# Both libraries' default for the share of the scaled picture's shorter side that is kept.
_KEPT = 0.875
# From this side on, ConvNeXt's processor stretches a picture and does not crop it.
_STRETCHED_FROM = 384
_DEIT_SCALED = 256


def timm_framing(settings: Mapping[str, Any], size: Size) -> Framing:
    """That of a ``pretrained_cfg``."""
    kept = min(settings.get("crop_pct") or _KEPT, 1)
    resample = Resampling[(settings.get("interpolation") or "bicubic").upper()]
    return Framing(
        size,
        scaled=(int(size[0] / kept), int(size[1] / kept)),
        stretch=settings.get("crop_mode") == "squash",
        resample=int(resample),
    )


def processor_kind(processor: Mapping[str, Any]) -> str:
    """The class of a Transformers image processor, or "" if its config names none."""
    return processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""


def processor_framing(processor: Mapping[str, Any], size: Size | None) -> Framing:
    """That of a ``preprocessor_config.json``. `size` is the model's, if it takes only one."""
    kind = processor_kind(processor)
    is_convnext, is_deit = kind.startswith("ConvNext"), kind.startswith("DeiT")
    usual = _STRETCHED_FROM if is_convnext else _DEIT_SCALED if is_deit else size or 224
    stated = processor.get("size") or usual
    scaled = _sides(stated)
    stretch = not (isinstance(stated, Mapping) and "shortest_edge" in stated)
    if is_convnext:
        size, stretch = size or scaled, scaled[0] >= _STRETCHED_FROM
        if not stretch:
            scaled = _sides(int(scaled[0] / (processor.get("crop_pct") or _KEPT)))
    elif processor.get("do_center_crop", is_deit):
        size = size or _sides(processor.get("crop_size") or 224)
    else:
        size = scaled = size or scaled
    resample = processor.get("resample")
    if resample is None:
        resample = Resampling.BICUBIC if is_convnext or is_deit else Resampling.BILINEAR
    return Framing(
        size,
        scaled=(max(scaled[0], size[0]), max(scaled[1], size[1])),
        stretch=stretch,
        resample=int(resample),
        round_margins=False,
    )


def _sides(size: Any) -> Size:
    if isinstance(size, Mapping):
        return _sides(size.get("shortest_edge") or (size["height"], size["width"]))
    return (size, size) if isinstance(size, int) else (size[0], size[1])
