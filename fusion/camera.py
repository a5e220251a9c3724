"""Frames from a camera, which is never quite still: brackets and focus stacks.

Neighbours in exposure or focus are most alike, so each frame is compared with its neighbour, in a chain from a reference frame.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size, scaled
from .alignment import AFFINE, LEAST_SIDE, PERSPECTIVE, SIMILARITY, Alignment, has_detail, register
from .drift import fit_drift, undo_drift
from .ghosts import Frame, reconciled
from .pyramid import shrink
from .source import Source
from .tone import apply_curve, fit_curve
from .warp import IDENTITY, displacement, footprint

# Frames are aligned at this size, to a few hundredths of its pixels, but never at less than a quarter of their own.
ALIGNED_PIXELS, MOST_SHRINKING = 2**19, 4
STILL = 0.2  # pixels at the corners; resampling would cost more sharpness than so small a move gains
LEAST_DRIFT = 2 / 255  # defocus alone shifts the mean colours by up to this much


class Series(NamedTuple):
    frames: Sequence[Source]  # in order of exposure or of focus
    reference: int  # the place of the frame that gives the view, and the things that moved
    size: Size
    bracket: bool  # otherwise a focus stack

    def pictures(self, read: Callable[[Source], Tensor], deghost: bool, notes: list[str]) -> Iterator[tuple[Source, Tensor]]:
        """Each frame with its picture, from the reference outward, made to agree with the one before."""
        drifts = _color_drifts(self.frames, self.size) if deghost and not self.bracket else {}

        def load(source: Source) -> Frame:
            image = undo_drift(read(source), drifts[source.number]).contiguous() if source.number in drifts else read(source)
            return Frame(image, source.mask_at(self.size))

        reference, most_moved = self.frames[self.reference], 0.0
        start = load(reference)
        yield reference, start.image
        for side in (self.frames[: self.reference][::-1], self.frames[self.reference + 1 :]):
            guide = start
            for source in side:
                guide, moved = reconciled(load(source), guide, source.homography, self.bracket, deghost)
                most_moved = max(most_moved, moved)
                yield source, guide.image
        if drifts:
            notes.append(f"Brightness and colour were evened out in {len(drifts)} of {len(self.frames)} frames.")
        if most_moved:
            notes.append(f"What moved, up to {max(most_moved, 0.001):.1%} of a frame, comes from source {reference.number}.")


def _brightness(frame: Source) -> float:
    step = 1 + min(frame.size) // 128
    mask = torch.ones(()) if frame.mask is None else frame.mask[..., ::step, ::step]
    return float((frame.image[..., ::step, ::step] * mask).mean() / (mask.mean() + 1e-9))


def _color_drifts(frames: Sequence[Source], size: Size) -> dict[int, Tensor]:
    """By number, the frames of a stack whose colours are visibly off the stack's median, and their drifts."""
    # So coarse that focus makes no difference.
    small = scaled(size, 24 * 24)
    shared = torch.ones(1, 1, *small)
    for frame in frames:
        shared *= footprint(frame.homography, small) * (frame.mask_at(small) > 0.99)
    if not shared.any():
        return {}
    previews = [frame.image_at(small) for frame in frames]
    median, drifts = torch.cat(previews).quantile(0.5, 0, keepdim=True), {}
    for frame, preview in zip(frames, previews, strict=True):
        drift = fit_drift(preview, median, shared)
        if ((undo_drift(preview, drift) - preview).abs() * shared).sum((2, 3)).max() > LEAST_DRIFT * shared.sum():
            drifts[frame.number] = drift
    return drifts


def _lit_like(darker: Tensor, brighter: Tensor) -> Tensor:
    """The luma `darker` with the histogram of `brighter`, so that both are clipped in the same places."""
    return apply_curve(darker, fit_curve(darker, brighter, torch.ones_like(darker)))


def _chain(frames: Sequence[Source], size: Size, bracket: bool, notes: list[str]) -> Iterator[Alignment]:
    """Each frame's alignment with the first, by way of those between."""
    # Focusing only zooms a stack. Frames that were fitted to one size were stretched too.
    freedom = PERSPECTIVE if bracket else SIMILARITY if len({frame.size for frame in frames}) == 1 else AFFINE
    total, neighbour, fixed = Alignment(IDENTITY, 0.0), 0, None
    for frame in frames:
        # Masks are left out of this, as two of them may share no part of the scene.
        grey = luma(shrink(frame.image, size))
        step = None if fixed is None else register(_lit_like(fixed, grey) if bracket else fixed, grey, freedom)
        if step is not None:
            total = Alignment(step.homography @ total.homography, step.evidence + total.evidence)
        if step is None and not has_detail(grey):
            notes.append(f"Source {frame.number} has too little detail to be aligned by.")
        elif step is None and fixed is not None:
            raise ValueError(
                f"Source {frame.number} cannot be aligned with source {neighbour}: they do not show the same view. "
                f"Take out the one that does not belong, {'' if bracket else 'put the stack in order of focus, '}or turn 'align' off."
            )
        else:
            neighbour, fixed = frame.number, grey
        yield total


def _aligned(series: Series, notes: list[str]) -> Series:
    """A stack's reference becomes the frame with the narrowest view, as all the others cover that."""
    frames, reference, size, bracket = series
    small = scaled(size, max(ALIGNED_PIXELS, size[0] * size[1] / MOST_SHRINKING**2))
    if min(small) < LEAST_SIDE:
        notes.append(f"Frames with a side under {LEAST_SIDE} pixels are not aligned.")
        return series
    chain = list(_chain(frames, small, bracket, notes))

    def homography(index: int, onto: int) -> Tensor:
        found = chain[index].homography @ chain[onto].homography.inverse()
        certain = abs(chain[index].evidence - chain[onto].evidence) > 1
        return found if certain and displacement(found, size) > STILL else IDENTITY

    if not bracket:
        middle = reference
        reference = max([middle, *range(len(frames))], key=lambda index: float(homography(index, middle).det()))
    frames = [frame._replace(homography=homography(index, reference)) for index, frame in enumerate(frames)]
    if farthest := max(displacement(frame.homography, size) for frame in frames):
        notes.append(f"The frames were aligned with source {frames[reference].number}, by up to {farthest:.1f} pixels.")
    return Series(frames, reference, size, bracket)


def arrange(frames: Sequence[Source], size: Size, bracket: bool, align: bool, notes: list[str]) -> Series:
    """The reference is the middle frame. A bracket is sorted first, and of two middle frames the better exposed is taken."""
    reference = len(frames) // 2
    if bracket:
        frames = sorted(frames, key=_brightness)
        reference = min((len(frames) - 1) // 2, reference, key=lambda index: abs(_brightness(frames[index]) - 0.5))
    series = Series(frames, reference, size, bracket)
    return _aligned(series, notes) if align and len(frames) > 1 else series
