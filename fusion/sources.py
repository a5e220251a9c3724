"""Sources in, one target out: sizes, masks and gaps. How each mode mixes is in modes.py."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.resample import Size
from . import camera
from .layers import Layer
from .modes import MODES, blend
from .pyramid import expand, fill, size_of
from .source import Source
from .warp import IDENTITY

__all__ = ["MODES", "Fused", "Source", "fuse"]

MOST_PIXELS = 2**29
# Two sensors' views of one scene can differ this much in aspect. 4:3 against 3:2 is just over it.
MOST_STRETCH = 1.12


class Fused(NamedTuple):
    image: Tensor  # (1, 3, H, W); gaps are filled smoothly
    weights: Tensor  # (1, 3, H, W): how much each source gave, with a colour for each
    cover: Tensor | None  # (1, 1, H, W): 0 in the gaps. None if there are no masks
    sources: tuple[Source, ...]  # with the homographies that aligned them
    mode: str
    notes: tuple[str, ...]  # what the user should know

    @property
    def size(self) -> Size:
        return size_of(self.image)


def _common_size(sources: Sequence[Source], notes: list[str]) -> Size:
    """The size of the largest source, to which the others are fitted."""
    sizes = list(dict.fromkeys(source.size for source in sources))
    described = ", ".join(f"{width} x {height}" for height, width in sizes)
    if len(sources) == 1 and sources[0].mask is None:
        raise ValueError(f"There is only one source ({described}). Connect 'image_b' or a mask, or give a batch of pictures.")
    height, width = max(sizes, key=lambda size: (size[0] * size[1], size))
    aspects = [rows / columns for rows, columns in sizes]
    if max(aspects) > MOST_STRETCH * min(aspects):
        raise ValueError(f"The sources differ in aspect ratio: {described}. Crop or pad them so that they line up.")
    if (pixels := len(sources) * height * width) > MOST_PIXELS:
        raise ValueError(
            f"{len(sources)} sources of {width} x {height} are {pixels / 1e6:.0f} megapixels; "
            f"the limit is {MOST_PIXELS / 1e6:.0f} in all. Scale them down, or fuse them in groups."
        )
    if len(sizes) > 1:
        notes.append(f"The sources ({described}) were fitted to {width} x {height}.")
    return height, width


def _composited(sources: Sequence[Source], size: Size) -> Iterator[Layer]:
    """Layers in which the masked sources lie over the unmasked ones. A balance toward those lets them show through."""
    grounds = [source.prior for source in sources if source.mask is None]

    def opacity(source: Source) -> Tensor:
        return source.mask_at(size) * (min(1.0, source.prior / max(grounds)) if grounds else source.prior)

    uncovered = (1 - sum((opacity(source) for source in sources if source.mask is not None), torch.zeros(1, 1, 1, 1))).clamp(
        min=0
    )
    for source in sources:
        prior = uncovered * (source.prior / sum(grounds)) if source.mask is None else opacity(source)
        yield source.layer(source.image_at(size), prior)


def _cover(sources: Sequence[Source], size: Size) -> Tensor | None:
    if all(source.mask is None for source in sources):
        return None
    cover = sum((source.mask_at(size) for source in sources), torch.zeros(1, 1, *size)).clamp_(max=1)
    if not cover.any():
        raise ValueError("The masks leave nothing of any source. A mask marks where its picture may be used: invert it.")
    return cover


def fuse(sources: Sequence[Source], mode: str, align: bool = True, deghost: bool = True) -> Fused:
    """The joint target, at the size of the largest source. `align` and `deghost` act in the modes 'exposure' and 'focus'."""
    notes: list[str] = []
    size = _common_size(sources, notes)
    sources = [source._replace(number=number, homography=IDENTITY) for number, source in enumerate(sources, 1)]
    series = camera.arrange(sources, size, mode == "exposure", align, notes) if mode in ("exposure", "focus") else None
    sources = sources if series is None else sorted(series.frames, key=lambda frame: frame.number)
    cover = _cover(sources, size)
    # The modes' filters reach past a mask's edge, and must not see what it hides.
    backdrop = None if cover is None or mode == "blend" else fill(blend(_composited(sources, size), size)[0], cover)

    def read(source: Source) -> Tensor:
        image = source.image_at(size)
        return image if backdrop is None or source.mask is None else backdrop.lerp(image, source.mask_at(size))

    pictures = ((source, read(source)) for source in sources) if series is None else series.pictures(read, deghost, notes)
    layers = (source.layer(image, source.prior * source.mask_at(size)) for source, image in pictures)
    image, weights = MODES[mode](_composited(sources, size) if mode == "blend" else layers, size)
    weights = expand(weights.contiguous(memory_format=torch.channels_last), image)
    if cover is not None:
        image, weights = fill(image, cover).clamp(0, 1), weights.mul_(cover)
    return Fused(image, weights, cover, tuple(sources), mode, tuple(notes))
