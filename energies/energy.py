"""What an energy is: a distance to measure on a picture and, if it can say, the picture that it wants instead."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..imaging.precision import keeping_gradient_scale
from ..imaging.reference import Reference
from ..imaging.resample import Box, Size, stretch

JITTER_SHAPE = (128, 4)
# From about this denoise on, a sampler redraws the layout and not just the detail.
FULL_DENOISE = 0.6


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
    denoise: float = 1.0  # how much of the picture the run redraws: 1 from noise, near 0 for a light second pass
    start: Callable[[], Tensor] | None = None  # decodes the picture (1, 3, H, W) that the sampler starts from, if it has one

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

    def force(self, weight: float) -> float:
        """`weight`, less in a second pass, which should not change much more than the sampler does."""
        return weight * min(1.0, self.denoise / FULL_DENOISE)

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


class Descent(NamedTuple):
    """Gradient descent on `loss`, which sees the picture shrunk to `size`."""

    loss: Loss
    size: Size
    updates: int
    rate: float  # 1 is the optimiser's usual step


class Wanted(NamedTuple):
    """A correction: `image` (1, 3, H, W), and then each of `descents` from there."""

    image: Tensor
    descents: tuple[Descent, ...] = ()
    freedom: Tensor | float = 1.0  # (1, 1, H, W): scales the descents' steps, place by place


class Dose(NamedTuple):
    weight: float  # the term's, above 0
    corrections: int = 1  # how many the term makes in a whole run
    final: bool = True  # nothing follows this one: neither another correction nor any denoising

    def way(self, force: float) -> float:
        """How far each correction goes toward what it wants, so that together they go `force` of the way, or all of it."""
        return 1 - (1 - min(force, 1.0)) ** (1 / self.corrections)


Corrector = Callable[[Tensor, Dose], Wanted]
"""From the predicted picture (1, 3, H, W) to the wanted one. The caller confines the change to the term's mask."""


class Energy(NamedTuple):
    """What is measured. `bind` and `correct` are called for each picture before the first step, with `models` on the device."""

    name: str
    bind: Callable[[Canvas], Loss]
    correct: Callable[[Canvas], Corrector] | None = None
    models: tuple[Any, ...] = ()  # torch modules
    memory: int = 0  # bytes, for their backward pass
    absent: str = "nothing to measure"  # what a NaN from the loss means
    layouts: int = 0  # how many of its references say what lies where. They pair up with the batch
