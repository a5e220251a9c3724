"""One of the pictures to fuse, and the settings for them all."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.resample import Size
from .layers import LEAST_PRIOR, Layer
from .pyramid import size_of
from .warp import IDENTITY, placed

SWATCHES = torch.tensor([(1.0, 0.6, 0.1), (0.1, 0.5, 1.0), (0.3, 0.9, 0.3), (0.9, 0.2, 0.7), (1.0, 1.0, 1.0), (0.5, 0.3, 0.9)])
# Two sensors' views of one scene can differ this much in aspect. 4:3 against 3:2 is just over it.
MOST_STRETCH = 1.12


class Settings(NamedTuple):
    mode: str = "auto"
    # The rest act in the modes 'exposure' and 'focus'.
    align: bool = True
    deghost: bool = True
    reference: int = 0  # the number of the source that gives the view and what moved; 0 chooses one
    crop: bool = False  # to what all the aligned frames show


class Source(NamedTuple):
    image: Tensor  # (1, 3, H, W)
    mask: Tensor | None = None  # (1, 1, H, W): where it may be used
    weight: float = 1.0
    number: int = 0  # from 1, in the order in which the sources were given
    homography: Tensor = IDENTITY  # aligns it with the others

    @property
    def size(self) -> Size:
        return size_of(self.image)

    @property
    def prior(self) -> float:
        """A source of weight 0 still serves where it is the only one."""
        return max(self.weight, LEAST_PRIOR)

    def image_at(self, size: Size) -> Tensor:
        """The aligned picture. It is resampled with its mask multiplied in, so that nothing hidden bleeds out."""
        if self.mask is None or (self.homography is IDENTITY and self.size == size):
            return placed(self.image, self.homography, size)
        return placed(self.image * self.mask, self.homography, size).div_(self.mask_at(size).clamp(min=1e-6)).clamp_(0, 1)

    def mask_at(self, size: Size) -> Tensor:
        """The aligned mask, which is (1, 1, 1, 1) if there is none."""
        return torch.ones(1, 1, 1, 1) if self.mask is None else placed(self.mask, self.homography, size)

    def layer(self, image: Tensor, prior: Tensor) -> Layer:
        return Layer(image, prior, SWATCHES[(self.number - 1) % len(SWATCHES)].view(1, 3, 1, 1))
