"""How many values each kind of pass may hold at once. Batch and chunk sizes follow from these."""

from typing import NamedTuple

from jaxtilt.core.devices import on_cpu


class Budget(NamedTuple):
    """A CPU is fastest while its work fits the cache. An accelerator needs enough to fill it."""

    cpu: int
    accelerator: int

    @property
    def here(self) -> int:
        """The budget on the device that programs run on."""
        return self.cpu if on_cpu() else self.accelerator


# The pixel values in one chunk of a pass that keeps no activations.
CHUNK_VALUES = Budget(2**19, 2**26)
# The activations of one batch in a pass with gradients, and the most images in that batch.
BATCH_ACTIVATIONS = Budget(2**21, 2**29)
BATCH_IMAGES = Budget(128, 1024)
# An attack whose images take very different numbers of steps has a batch for every so many of them,
# so that the slowest do not run alone in a large one. Its batch holds at least the next number.
BATCHES_IF_UNEVEN, SMALLEST_UNEVEN_BATCH = 16, Budget(8, 1024)
# The pixel values, and the images, that one device or core has under attack at a time.
TABLE_VALUES = Budget(2**22, 2**26)
TABLE_IMAGES = Budget(512, 8192)
# Up to this many pixel values, a pass or two over them is over sooner than optimising its code.
BRIEF_VALUES = 2**20
# The sample of a hidden layer's inputs that an experiment fits a basis to.
LAYER_SAMPLE_VALUES = 2**26
# The adversarial images that a comparison of attacks holds on the host.
COMPARED_VALUES = 2**25
