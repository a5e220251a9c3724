"""Merging an edit into its original. Edit models return the whole picture: resized, shifted a little, and off in colour."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size, scaled
from .alignment import AFFINE, LEAST_SIDE, Alignment, has_detail, register
from .changes import find_changes
from .color import by_strips, with_luma
from .drift import fit_drift, seam_correction, undo_drift
from .grain import missing_grain
from .progress import Progress
from .pyramid import expand, fill, shrink, size_of
from .regions import distance_to, feather, margin_of
from .source import MOST_STRETCH
from .warp import IDENTITY, displacement, footprint, placed

COMPARED_PIXELS, ALIGNED_PIXELS = 2**18, 2**19
MOST_CORRECTION = 5 / 255  # of a new thing's colours; what is larger may be the edit
SAME_VIEW = 0.55  # the least match of a regrade. Under it the model drew a new picture, which has its own framing


class Merged(NamedTuple):
    image: Tensor  # (1, 3, H, W), at the original's size
    mask: Tensor  # (1, 1, H, W): how much of the edit was taken
    note: str
    warnings: tuple[str, ...] = ()


def _alignment(original: Tensor, edited: Tensor) -> Alignment | None:
    """What puts `edited` on `original`, or None if they have no detail in common."""
    size = scaled(size_of(original), min(ALIGNED_PIXELS, edited.shape[2:].numel()))
    fixed, moving = luma(shrink(original, size)), luma(shrink(edited, size))
    if min(size) < LEAST_SIDE or not has_detail(fixed):
        return Alignment(IDENTITY, 0.0, 1.0)
    # To reach its own aspect, a model may have stretched the picture, cropped it or padded it.
    wider = edited.shape[3] / edited.shape[2] * original.shape[2] / original.shape[3]
    found = register(fixed, moving, AFFINE, [torch.tensor(scale).diag() for scale in ((1, wider, 1), (1 / wider, 1, 1))])
    if found is None and max(wider, 1 / wider) > MOST_STRETCH:
        raise ValueError(
            "'original' and 'edited' differ in shape, and show nothing in common. "
            "Connect the picture that the edit model was given as 'original'."
        )
    return found if found is None or found.evidence > 1 else found._replace(homography=IDENTITY)


def _softened(mask: Tensor, small: Size) -> Tensor:
    """A painted mask that fades toward its edge from the inside, and sooner if it is thin."""
    outside = shrink(mask, small) < 0.05
    width = min(2 * margin_of(outside), float(distance_to(outside).max()) / 3)
    return mask if width < 1 else mask * expand(1 - feather(outside, 0, width), mask)


def _in_original_colors(original: Tensor, edited: Tensor, drift: Tensor, unchanged: Tensor) -> Tensor:
    """What to add to the small, aligned `edited`: its drift within bounds, and whatever else hides the seam."""
    # The less of the picture the drift was seen in, the less it says about the rest.
    most = MOST_CORRECTION * min(1.0, 2 * float(unchanged.mean()))
    correction = (undo_drift(edited, drift) - edited).clamp(-most, most)
    return correction + seam_correction(edited + correction, original, unchanged)


def _regraded(original: Tensor, small_original: Tensor, small_edited: Tensor, shown: Tensor) -> Tensor:
    """`original` with the look of the edit, for the strip that the edit does not show."""
    grade = fit_drift(small_original, small_edited, shown)
    correction = seam_correction(undo_drift(small_original, grade), small_edited, shown)
    return undo_drift(original, grade).add_(expand(correction, original)).clamp_(0, 1)


def _note(part: float, whole: bool, homography: Tensor, size: Size) -> str:
    if not part:
        return "The edit changed nothing but drift, so this is the original. Raise 'sensitivity' to find a fainter change."
    note = f"{part:.1%} of the picture comes from the edit."
    if whole:
        note = f"The edit changed the whole picture, so it keeps its own colours. {note}"
    return note if homography is IDENTITY else f"{note} It was moved by up to {displacement(homography, size):.1f} pixels."


def merge_edit(
    original: Tensor, edited: Tensor, mask: Tensor | None, sensitivity: float, color_only: bool, progress: Progress
) -> Merged:
    """`original` (1, 3, H, W) with what `edited`, of any size, changed in it, or with what lies under `mask` (1, 1, H, W)."""
    size = size_of(original)
    small = scaled(size, min(COMPARED_PIXELS, edited.shape[2:].numel()))
    found = _alignment(original, edited)
    homography = IDENTITY if found is None else found.homography
    small_original, shown = placed(original, IDENTITY, small), footprint(homography, small, 0 if homography is IDENTITY else 2)
    progress.at(0.2)
    changes = find_changes(small_original, placed(edited, homography, small), shown, sensitivity)
    progress.at(0.4)
    if changes.whole and mask is None and not color_only and found and found.match < SAME_VIEW:
        homography, shown = IDENTITY, torch.ones_like(shown)
    flow = None if changes.whole or found is None else changes.flow
    small_edited, edited = placed(edited, homography, small, flow), placed(edited, homography, size, flow)
    progress.at(0.6)
    margin = margin_of(shown)
    if changes.whole:
        taken = torch.ones_like(shown)
        if not shown.all():
            inside = expand(1 - feather(shown == 0, 1, margin), original)
            edited = _regraded(original, small_original, small_edited, shown).lerp_(edited, inside)
    else:
        # A change that runs to the edit's edge goes on over the strip beyond it, where the edit is mirrored.
        taken = feather(fill(changes.where.float(), shown) > 0.5, margin / 2, 2 * margin)
        unchanged = (1 - taken) * shown * (1 if mask is None else shrink(mask, small) < 0.01)
        correction = _in_original_colors(small_original, small_edited, changes.drift, unchanged)
        grain = missing_grain(original, edited, unchanged)
        edited = expand(correction, original).add_(edited).add_(0 if grain is None else grain).clamp_(0, 1)
    progress.at(0.8)

    def merge(original: Tensor, edited: Tensor, mask: Tensor) -> Tensor:
        return original.lerp(with_luma(edited, luma(original)) if color_only else edited, mask)

    mask = expand(taken, original) if mask is None else _softened(mask, small)
    unrelated = "The two pictures show nothing in common. Is 'original' the picture that the edit model was given?"
    note = _note(float(mask.mean()), changes.whole, homography, size)
    return Merged(by_strips(merge, original, edited, mask), mask, note, (unrelated,) if changes.whole and not found else ())
