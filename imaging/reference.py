"""Reference pictures, with the pixels that count."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .resample import Box, Size, scaled, stretch

STRIP_ROWS = 128


class Reference(NamedTuple):
    image: Tensor  # (N, 3, H, W)
    keep: Tensor  # (N, 1, H, W); 0 where a pixel is left out

    @classmethod
    def whole(cls, image: Tensor) -> "Reference":
        return cls(image, torch.ones_like(image[:, :1]))

    @property
    def size(self) -> Size:
        return self.image.shape[2], self.image.shape[3]

    @property
    def box(self) -> Box:
        return 0, 0, *self.size

    def each(self) -> list["Reference"]:
        """The pictures one by one, less those that are left out entirely."""
        return [Reference(image[None], keep[None]) for image, keep in zip(self.image, self.keep, strict=True) if keep.amax()]

    def at(self, size: Size, device: torch.device) -> "Reference":
        """Resized to `size`. Left-out pixels take the mean colour, so that nothing of them reaches a network."""
        if self.keep.amin() == 1:
            return Reference.whole(stretch(self.image, size).to(device))
        # Narrowed a strip at a time, so that a large photo is never copied whole.
        strips = zip(self.image.split(STRIP_ROWS, 2), self.keep.split(STRIP_ROWS, 2), strict=True)
        narrow = torch.cat([stretch(image * keep, (image.shape[2], size[1])) for image, keep in strips], 2)
        image, keep = stretch(narrow, size), stretch(self.keep, size)
        mean = image.sum((2, 3), keepdim=True) / keep.sum((2, 3), keepdim=True).clamp(min=1e-8)
        return Reference(((image + 1e-4 * mean) / (keep + 1e-4)).to(device), keep.to(device))

    def within(self, pixels: float, device: torch.device) -> "Reference":
        return self.at(scaled(self.size, pixels), device)

    def fit(self, size: Size, device: torch.device) -> "Reference":
        """Laid whole over a picture of `size`, centred. The margins of another aspect are left out."""
        scale = min(size[0] / self.size[0], size[1] / self.size[1])
        inner = [max(1, round(side * scale)) for side in self.size]
        # Latents round sizes to 8 or 16 px; that much is stretched away.
        height, width = (outer if outer - side <= 0.03 * outer else side for outer, side in zip(size, inner, strict=True))
        image, keep = self.at((height, width), device)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        margins = (left, size[1] - width - left, top, size[0] - height - top)
        return Reference(F.pad(image, margins, mode="replicate"), F.pad(keep, margins))

    def square(self, top: int, left: int, side: int, pixels: int, device: torch.device) -> Tensor:
        """A square cut from the full resolution, as (N, 3, pixels, pixels). Past the picture's edge it is grey."""
        rows, columns = slice(max(top, 0), max(top + side, 0)), slice(max(left, 0), max(left + side, 0))
        part = Reference(self.image[..., rows, columns], self.keep[..., rows, columns])
        y, x, height, width = (round(length * pixels / side) for length in (max(-top, 0), max(-left, 0), *part.size))
        if not height * width:
            return torch.full((len(self.image), 3, pixels, pixels), 0.5, device=device)
        return F.pad(part.at((height, width), device).image, (x, pixels - width - x, y, pixels - height - y), value=0.5)
