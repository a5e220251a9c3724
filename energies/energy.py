"""What an energy is: a distance to measure on a picture."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..imaging.precision import keeping_gradient_scale
from ..imaging.reference import Reference
from ..imaging.resample import Box, Size, stretch

JITTER_SHAPE = (128, 4)


class ImageNetwork(Protocol):
    """Takes squares (N, 3, side, side) in 0..1."""

    side: int

    def __call__(self, image: Tensor) -> Any: ...


class Canvas(NamedTuple):
    """One picture being made."""

    size: Size
    device: torch.device
    mask: Tensor  # (1, 1, H, W) on `device`: what to measure. It is the term's mask times the sampler's noise mask
    batch_index: int = 0  # the picture's place in its batch
    start: Callable[[], Reference] | None = None  # decodes the picture that the run starts from, if it has one

    @classmethod
    def of(cls, size: Size, device: torch.device, mask: Tensor | None = None) -> "Canvas":
        whole = torch.ones((), device=device).expand(1, 1, *size)
        return cls(size, device, whole if mask is None else stretch(mask, size).to(device))

    @property
    def whole(self) -> Box:
        return 0, 0, *self.size

    @property
    def box(self) -> Box:
        """The smallest box around the mask."""
        rows, columns = (self.mask[0, 0].amax(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        if not rows:
            return self.whole
        return rows[0], columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0]

    def boxes(self, boxes: tuple[Box, ...]) -> Tensor:
        return torch.tensor(boxes, dtype=torch.float32, device=self.device)

    def own(self, batch: Tensor) -> Tensor:
        """The entry of `batch` (N, ...) that pairs with this picture, as (1, ...)."""
        return batch[self.batch_index % len(batch), None]

    def fit(self, reference: Reference, size: Size) -> Reference:
        """This picture's own entry of `reference`, laid over it at `size`."""
        return Reference(self.own(reference.image), self.own(reference.keep)).fit(size, self.device)


def draw_jitter(count: int, seed: int = 0) -> Tensor:
    """Uniform numbers for `count` views, from a generator of their own."""
    return torch.rand(count, *JITTER_SHAPE, generator=torch.Generator().manual_seed(seed))


class View:
    """One decoded prediction, shared by every term that measures it.

    `image` is (B, 3, H, W), about 0..1. `jitter` holds this update's random numbers, the same for every row.
    """

    def __init__(self, image: Tensor, jitter: Tensor | None = None) -> None:
        self.image = image
        self.jitter = draw_jitter(1)[0].to(image.device) if jitter is None else jitter
        self._seen: dict[Hashable, Tensor] = {}

    def through(self, network: Callable[[Tensor], Tensor], framing: Hashable, crops: Callable[[], Tensor]) -> Tensor:
        """`network` on `crops()` (B, N, 3, h, w), as (B, N, ...). Terms that name the same `framing` share one pass."""
        if (network, framing) not in self._seen:
            pixels = crops()
            output = keeping_gradient_scale(network, pixels.flatten(0, 1))
            self._seen[network, framing] = output.unflatten(0, (len(pixels), -1))
        return self._seen[network, framing]


Loss = Callable[[View], Tensor]
"""One distance per image, (B,): never negative, and rows never interact. NaN means that there is nothing to measure."""


class Energy(NamedTuple):
    """`bind` is called for each picture before the first step, with `models` on the device."""

    name: str
    bind: Callable[[Canvas], Loss]
    models: tuple[Any, ...] = ()  # torch modules
    memory: int = 0  # bytes, for their backward pass
    absent: str = "nothing to measure"  # what a NaN from the loss means
    layouts: int = 0  # how many of its references say what lies where. They pair up with the batch
    bind_layout: Callable[[Canvas], Loss] | None = None  # tells whether a picture has that layout, if the loss itself cannot
