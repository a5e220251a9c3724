"""Frames from a camera, which is never quite still: brackets and focus stacks.

Neighbours in exposure or focus are most alike, so each frame is compared with its neighbour, in a chain from a reference frame.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size, scaled
from .alignment import AFFINE, LEAST_SIDE, PERSPECTIVE, SIMILARITY, has_detail, register
from .drift import fit_drift, undo_drift
from .ghosts import Frame, reconciled
from .motion import find_motion
from .order import brightness, in_focus_order, sharpness
from .progress import Progress
from .pyramid import shrink
from .source import Settings, Source
from .tone import CLIPPED, lit_like
from .warp import IDENTITY, displacement, footprint

# Frames are aligned at this size, to a few hundredths of its pixels, but never at less than a quarter of their own.
ALIGNED_PIXELS, MOST_SHRINKING = 2**19, 4
STILL = 0.2  # pixels at the corners; resampling would cost more sharpness than so small a move gains
LEAST_DRIFT = 2 / 255  # defocus alone shifts the mean colours by up to this much
SCOUTED_PIXELS = 2**16  # at which the reference is chosen
SHADOW = 0.1  # what is darker drowns in noise when it is brightened
LEAST_MOVED = 0.003  # of the picture; less is no reason for another view
CLEARLY_BETTER = 0.05  # the share of what moved by which another frame must beat the middle one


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


def _chain(series: Series, small: Size, notes: list[str]) -> Iterator[tuple[Tensor, float]]:
    """Each frame's homography to the first, by way of those between, and the summed evidence that it moved."""
    # Focusing only zooms a stack. Frames that were fitted to one size were stretched too.
    freedom = PERSPECTIVE if series.bracket else SIMILARITY if len({frame.size for frame in series.frames}) == 1 else AFFINE
    homography, evidence, neighbour, fixed = IDENTITY, 0.0, 0, None
    for frame in series.frames:
        # Masks are left out of this, as two of them may share no part of the scene.
        grey = luma(shrink(frame.image, small))
        step = None
        if fixed is not None:
            step = register(lit_like(fixed, grey) if series.bracket else fixed, grey, freedom, refocused=not series.bracket)
        if step is not None and step.evidence:
            homography, evidence = step.homography @ homography, step.evidence + evidence
        if step is None and not has_detail(grey):
            notes.append(f"Source {frame.number} has too little detail to be aligned by.")
        elif step is None and fixed is not None:
            raise ValueError(
                f"Source {frame.number} cannot be aligned with source {neighbour}: they do not show the same view. "
                "Take out the one that does not belong, or turn 'align' off."
            )
        else:
            neighbour, fixed = frame.number, grey
        yield homography, evidence


def _seen_from(series: Series, reference: int, chain: Sequence[tuple[Tensor, float]]) -> Series:
    """`series` in the view of the frame at `reference`. A frame stays put unless it has certainly and visibly moved."""
    onto, frames = chain[reference], []
    for frame, (homography, evidence) in zip(series.frames, chain, strict=True):
        found = homography @ onto[0].inverse()
        moved = abs(evidence - onto[1]) > 1 and displacement(found, series.size) > STILL
        frames.append(frame._replace(homography=found if moved else IDENTITY))
    return series._replace(frames=frames, reference=reference)


def _best_exposed(series: Series, progress: Progress) -> int:
    """The place of the frame that loses least, to black or to white, of all that moved through an aligned bracket."""
    small = scaled(series.size, SCOUTED_PIXELS)
    shown = torch.ones(1, 1, *small, dtype=torch.bool)
    for frame in series.frames:
        shown &= footprint(frame.homography, small, margin=2) * frame.mask_at(small) > 0.99
    moved, losses = torch.zeros_like(shown), []
    previews = progress.over((frame.image_at(small) for frame in series.frames), len(series.frames))
    for darker, brighter in pairwise(preview for preview in previews if has_detail(luma(preview))):
        moved |= find_motion(darker, brighter, shown, True)
    if moved.float().mean() < LEAST_MOVED:
        return series.reference
    for frame in series.frames:
        peak = frame.image_at(small).amax(1, keepdim=True)[moved]
        # White counts double, as nothing can be got back from it.
        losses.append(float(torch.where(peak > CLIPPED, 2, 1 - peak / SHADOW).clamp(min=0).mean()))
    return min(range(len(losses)), key=lambda index: losses[index] + CLEARLY_BETTER * abs(index - series.reference))


def _ordered(frames: Sequence[Source], size: Size, bracket: bool, progress: Progress) -> Series:
    """With the middle frame as the reference. Of a bracket's two middle frames it is the better exposed."""
    middle = len(frames) // 2
    if not bracket:
        sharpnesses = torch.stack([sharpness(frame) for frame in progress.over(frames, len(frames))])
        return Series(in_focus_order(frames, sharpnesses), middle, size, bracket)
    frames = sorted(frames, key=brightness)
    return Series(frames, min((len(frames) - 1) // 2, middle, key=lambda at: abs(brightness(frames[at]) - 0.5)), size, bracket)


def arrange(
    frames: Sequence[Source], size: Size, bracket: bool, settings: Settings, notes: list[str], progress: Progress
) -> Series:
    """The frames in order, aligned with the reference that `settings` names, or else with the best."""
    series, chain = _ordered(frames, size, bracket, progress.part(0, 0.1)), [(IDENTITY, 0.0)] * len(frames)
    small = scaled(size, max(ALIGNED_PIXELS, size[0] * size[1] / MOST_SHRINKING**2))
    if settings.align and min(small) < LEAST_SIDE:
        notes.append(f"Frames with a side under {LEAST_SIDE} pixels are not aligned.")
    elif settings.align:
        chain = list(progress.part(0.1, 0.9).over(_chain(series, small, notes), len(frames)))
    series = _seen_from(series, series.reference, chain)
    if settings.reference:
        reference = [frame.number for frame in series.frames].index(settings.reference)
    elif bracket:
        reference = _best_exposed(series, progress.part(0.9, 1)) if settings.deghost else series.reference
    else:
        # All the other frames of a stack cover the one with the narrowest view.
        reference = max([series.reference, *range(len(frames))], key=lambda at: float(series.frames[at].homography.det()))
    series = _seen_from(series, reference, chain)
    if farthest := max(displacement(frame.homography, size) for frame in series.frames):
        notes.append(f"The frames were aligned with source {series.frames[reference].number}, by up to {farthest:.1f} pixels.")
    return series
