"""Sources in, one target out: sizes, masks and gaps. How each mode mixes is in modes.py."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.resample import Size
from . import camera
from .kinds import line_up, recognise
from .layers import Layer
from .modes import MODES, blend
from .progress import Progress
from .pyramid import expand, fill, size_of
from .source import MOST_STRETCH, Settings, Source
from .warp import IDENTITY, common_view, window

__all__ = ["MODES", "Fused", "Settings", "Source", "fuse"]

CAMERA_MODES = "exposure", "focus"


class Fused(NamedTuple):
    image: Tensor  # (1, 3, H, W); gaps are filled smoothly
    weights: Tensor  # (1, 3, H, W): how much each source gave, with a colour for each
    cover: Tensor | None  # (1, 1, H, W): 0 in the gaps. None if there are no masks
    sources: tuple[Source, ...]  # with the homographies that aligned them
    settings: Settings  # as they were asked for
    mode: str  # never 'auto'
    notes: tuple[str, ...]  # what was done
    warnings: tuple[str, ...]

    @property
    def size(self) -> Size:
        return size_of(self.image)


def _common_size(sources: Sequence[Source], notes: list[str]) -> Size:
    """The size of the largest source, to which the others are fitted."""
    sizes = list(dict.fromkeys(source.size for source in sources))
    described = ", ".join(f"{width} x {height}" for height, width in sizes)
    height, width = max(sizes, key=lambda size: (size[0] * size[1], size))
    aspects = [rows / columns for rows, columns in sizes]
    if max(aspects) > MOST_STRETCH * min(aspects):
        raise ValueError(f"The sources differ in aspect ratio: {described}. Crop or pad them so that they line up.")
    if len(sizes) > 1:
        notes.append(f"The sources ({described}) were fitted to {width} x {height}.")
    return height, width


def _composited(sources: Sequence[Source], size: Size) -> Iterator[Layer]:
    """Layers in which the masked sources lie over the unmasked ones. A balance toward those lets them show through."""
    grounds = [source.prior for source in sources if source.mask is None]

    def opacity(source: Source) -> Tensor:
        return source.mask_at(size) * (min(1.0, source.prior / max(grounds)) if grounds else source.prior)

    covered = sum((opacity(source) for source in sources if source.mask is not None), torch.zeros(1, 1, 1, 1))
    uncovered = (1 - covered).clamp(min=0)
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


def _warnings(sources: Sequence[Source], size: Size, mode: str, settings: Settings) -> Iterator[str]:
    if len(sources) == 1 and sources[0].mask is None:
        yield "There is only one source, so nothing was fused. Connect 'image_b', or give a batch or a list of pictures."
    if mode in ("infrared", "medical") and settings.mode == mode and not line_up(sources, size):
        yield f"The sources do not seem to show the same view. In the mode '{mode}' they must line up already."
    if mode not in CAMERA_MODES and (settings.reference or settings.crop) and len(sources) > 1:
        yield "'reference' and 'crop' did nothing: they act in the modes 'exposure' and 'focus'."


def _cropped(fused: Fused) -> Fused:
    rows, columns = common_view([source.homography for source in fused.sources], fused.size)
    if rows.start >= rows.stop or columns.start >= columns.stop:
        raise ValueError("No part of the view is in every frame. Turn 'crop' off.")
    image, view = fused.image[..., rows, columns], window(rows, columns, fused.size)
    return fused._replace(
        image=image,
        weights=fused.weights[..., rows, columns],
        cover=None if fused.cover is None else fused.cover[..., rows, columns],
        sources=tuple(source._replace(homography=source.homography @ view) for source in fused.sources),
        notes=(*fused.notes, f"The picture was cropped to {image.shape[3]} x {image.shape[2]}."),
    )


def fuse(sources: Sequence[Source], settings: Settings, progress: Progress) -> Fused:
    """The joint target, at the size of the largest source."""
    if settings.reference > len(sources):
        raise ValueError(
            f"'reference' is {settings.reference}, but there are {len(sources)} sources. Lower it, or leave it at 0."
        )
    notes: list[str] = []
    size = _common_size(sources, notes)
    sources = [source._replace(number=number, homography=IDENTITY) for number, source in enumerate(sources, 1)]
    mode = recognise(sources, size, progress.part(0, 0.05)) if settings.mode == "auto" else settings.mode
    series = None
    if mode in CAMERA_MODES:
        series = camera.arrange(sources, size, mode == "exposure", settings, notes, progress.part(0.05, 0.3))
        sources = sorted(series.frames, key=lambda frame: frame.number)
    cover = _cover(sources, size)
    # The modes' filters reach past a mask's edge, and must not see what it hides.
    backdrop = None if cover is None or mode == "blend" else fill(blend(_composited(sources, size), size)[0], cover)

    def read(source: Source) -> Tensor:
        image = source.image_at(size)
        return image if backdrop is None or source.mask is None else backdrop.lerp(image, source.mask_at(size))

    pictures = (
        ((source, read(source)) for source in sources) if series is None else series.pictures(read, settings.deghost, notes)
    )
    layers = (source.layer(image, source.prior * source.mask_at(size)) for source, image in pictures)
    watched = progress.part(0.3, 0.9).over(_composited(sources, size) if mode == "blend" else layers, len(sources))
    image, weights = MODES[mode](watched, size)
    progress.at(1)
    weights = expand(weights.contiguous(memory_format=torch.channels_last), image)
    if cover is not None:
        image, weights = fill(image, cover).clamp(0, 1), weights.mul_(cover)
    fused = Fused(
        image, weights, cover, tuple(sources), settings, mode, tuple(notes), (*_warnings(sources, size, mode, settings),)
    )
    return _cropped(fused) if settings.crop and series is not None else fused
