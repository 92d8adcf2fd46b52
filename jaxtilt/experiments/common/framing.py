"""The size at which a finished model gets the pictures of a folder."""

import statistics
from collections.abc import Sequence

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.foreign import Foreign
from jaxtilt.classifiers.model import Model
from jaxtilt.data.dataset import sample_rows
from jaxtilt.data.framing import Framing
from jaxtilt.data.own.decoding import Picture, stored_size
from jaxtilt.importers.onnx.module import ImportedNet

# An import that takes any size gets ImageNet's, unless the pictures share one that is not larger
# than a classifier's input ever is.
USUAL_SIDE, LARGEST_SIDE = 224, 600
_MEASURED_PICTURES = 1000


def framing_for(
    model: Classifier, image_shape: Sequence[int] | None, pictures: Sequence[Picture]
) -> Framing | None:
    """The model's own framing, or else a central crop to the size that it takes, if any."""
    if image_shape:
        return Framing((image_shape[0], image_shape[1]))
    module = model.module if isinstance(model, Model) else None
    if not (isinstance(model, Foreign) or (isinstance(module, ImportedNet) and module.any_size)):
        return model.framing if isinstance(model, Model) else None
    sizes = [stored_size(pictures[row]) for row in sample_rows(len(pictures), _MEASURED_PICTURES)]
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_SIDE:
        return None
    side = min(statistics.median_low(map(min, sizes)), USUAL_SIDE)
    return Framing((side, side))
