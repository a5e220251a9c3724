"""Sources in, one target out: sizes, masks, gaps and seams. How each mode mixes is in modes.py."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.filters import blur, slope_squared
from ..imaging.resample import Size, stretch
from .modes import MODES
from .pixels import weight_map
from .pyramid import fill

__all__ = ["MODES", "Fused", "Source", "fuse", "same_aspect"]

MOST_SOURCES = 64
MOST_PIXELS = 2**29
SEAM_WIDTH = 1 / 32  # of the picture's side


class Source(NamedTuple):
    image: Tensor  # (1, 3, H, W)
    mask: Tensor | None = None  # (1, 1, H, W): where it may be used
    weight: float = 1.0

    @property
    def size(self) -> Size:
        return self.image.shape[2], self.image.shape[3]


class Fused(NamedTuple):
    image: Tensor  # (1, 3, H, W); gaps are filled smoothly
    weights: Tensor  # (1, 3, H, W): how much each source gave, with a colour for each
    cover: Tensor | None  # (1, 1, H, W): 0 in the gaps. None if there are no masks
    sources: tuple[Source, ...]

    @property
    def size(self) -> Size:
        return self.image.shape[2], self.image.shape[3]

    def confidence_on(self, grid: Size) -> Tensor:
        """(1, 1, *grid): 1 where the target can be trusted, 0 in gaps, and low beside them and along seams."""
        if self.cover is None:
            return torch.ones(1, 1, *grid)
        width = SEAM_WIDTH * (grid[0] * grid[1]) ** 0.5
        images = torch.cat([stretch(source.image, grid) for source in self.sources]).cpu()
        masks = torch.cat([torch.ones(1, 1, *grid) if s.mask is None else stretch(s.mask, grid).cpu() for s in self.sources])
        # A seam is where a mask ends sharply, and the target does not go on as that source would have.
        ends = (2.5 * width * slope_squared(blur(masks, width)).sqrt()).clamp(max=1)
        differing = blur((images - stretch(self.image, grid).cpu()).abs().amax(1, keepdim=True), width)
        seams = (ends * (differing / 0.03).clamp(max=1)).amax(0, keepdim=True)
        covered = F.adaptive_avg_pool2d(self.cover, grid).cpu()
        return (1 - seams).clamp(min=0.05) * torch.where(covered > 0.999, 1, (2 * covered - 1).clamp(min=0))


def same_aspect(a: Size, b: Size, slack: float = 1.0) -> bool:
    """Whether each side of `a`, the smaller, is within rounding of `b` scaled down."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(slack * sum(b), 0.01 * a[0] * b[1])


def _common_size(sources: Sequence[Source]) -> Size:
    sizes = list(dict.fromkeys(source.size for source in sources))
    described = ", ".join(f"{width} x {height}" for height, width in sizes)
    if len(sources) < 2:
        raise ValueError(f"There is only one source ({described}). Connect 'image_b', or give a batch of two or more pictures.")
    size = max(sizes, key=lambda size: size[0] * size[1])
    if not all(same_aspect(other, size) for other in sizes):
        raise ValueError(f"The sources differ in aspect ratio: {described}. Crop or pad them so that they line up.")
    if len(sources) > MOST_SOURCES or len(sources) * size[0] * size[1] > MOST_PIXELS:
        limits = f"{MOST_SOURCES} sources and {MOST_PIXELS / 1e6:.0f} megapixels in all"
        raise ValueError(
            f"There are {len(sources)} sources of {size[1]} x {size[0]}; the limits are {limits}. Fuse them in groups."
        )
    return size


def fuse(sources: Sequence[Source], mode: str) -> Fused:
    """The joint target, at the size of the largest source."""
    size = _common_size(sources)

    def sized(plane: Tensor) -> Tensor:
        return (plane if plane.shape[2:] == size else stretch(plane, size))[0]

    images = [sized(source.image) for source in sources]
    # A source of weight 0 still serves where it is the only one.
    priors = images[0].new_tensor([[[max(source.weight, 1e-6)]] for source in sources])
    if all(source.mask is None for source in sources):
        image, shares = MODES[mode](images, priors if len({source.weight for source in sources}) > 1 else None)
        return Fused(image[None], weight_map(shares)[None], None, tuple(sources))

    masks = torch.cat([images[0].new_ones(1, *size) if source.mask is None else sized(source.mask) for source in sources])
    cover = masks.sum(0, keepdim=True).clamp(max=1)
    if not cover.any():
        raise ValueError("The masks leave nothing of any source. A mask marks where its picture may be used: invert it.")
    priors = priors * masks
    if mode != "blend":
        # The filters reach past a mask's edge, and must not see what it hides.
        rest = fill(MODES["blend"](images, priors)[0], cover).contiguous()
        images = [torch.lerp(rest, image.contiguous(), mask) for image, mask in zip(images, masks, strict=True)]
    image, shares = MODES[mode](images, priors)
    image = fill(image, cover).clamp_(0, 1)
    return Fused(image[None], weight_map(shares).mul_(cover)[None], cover[None], tuple(sources))
