"""Merging an edit into its original. Edit models return the whole picture: resized, shifted a little, and off in colour."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size, scaled
from .alignment import AFFINE, LEAST_SIDE, has_detail, register
from .color import by_strips, chroma, with_luma
from .drift import fit_drift, undo_drift
from .pyramid import expand, fill, local_mean, local_range, reduce, shrink, size_of, smooth
from .regions import feather, find_regions
from .warp import IDENTITY, displacement, footprint, placed

COMPARED_PIXELS = 2**19
# At the default sensitivity, a difference over the first starts a change, which takes in all around it that is over the second.
# An autoencoder's own errors stay under the first.
LIMITS = 0.06, 0.02
MARGIN = 0.008  # of the picture's side, which sets how far the mask reaches beyond a change, and fades
MOST_DRIFT = 0.08  # a larger mean change of colour was asked for; beside a local change, twice this is still drift
NEARLY_ALL = 0.9


class Merged(NamedTuple):
    image: Tensor  # (1, 3, H, W), at the original's size
    mask: Tensor  # (1, 1, H, W): how much of the edit was taken
    note: str


def _alignment(original: Tensor, edited: Tensor, size: Size) -> Tensor | None:
    """The homography that puts `edited` on `original`, or None if they have no detail in common."""
    fixed, moving = luma(shrink(original, size)), luma(shrink(edited, size))
    if min(size) < LEAST_SIDE or not has_detail(fixed):
        return IDENTITY
    # To reach its own aspect, a model may have stretched the picture, cropped it or padded it.
    wider = edited.shape[3] / edited.shape[2] * original.shape[2] / original.shape[3]
    found = register(fixed, moving, AFFINE, [torch.tensor(scale).diag() for scale in ((1, wider, 1), (1 / wider, 1, 1))])
    return None if found is None else found.homography if found.evidence > 1 else IDENTITY


def _likeness(original: Tensor, edited: Tensor) -> Tensor:
    """(1, 1, H, W): near 1 where both show the same detail, whatever its colour."""
    first, second = (smooth(grey) - local_mean(grey, 2) for grey in (luma(original), luma(edited)))
    return (2 * local_mean(first * second, 3) / (local_mean(first**2 + second**2, 3) + 1e-5)).clamp(min=0.1) ** 4


def _difference(original: Tensor, edited: Tensor) -> Tensor:
    """(1, 1, H, W): the change of colour, or of the amount of texture. Edges may move by a pixel, and texture be redrawn."""
    first, second = smooth(original, 2), smooth(edited, 2)
    edges = local_range(first).minimum(local_range(second)).amax(1, keepdim=True)
    color = (first - second).abs().amax(1, keepdim=True) - 0.3 * edges
    before, after = (local_mean((grey - local_mean(grey, 1)).abs(), 2) for grey in (luma(first), luma(second)))
    # An autoencoder can lose a third of a texture's contrast.
    return smooth(color.clamp(min=0), 8).maximum(4 * (before.maximum(after) - 1.5 * before.minimum(after)))


def _changes(original: Tensor, edited: Tensor, shown: Tensor, sensitivity: float) -> tuple[Tensor, bool]:
    """Where the aligned `edited` differs once its drift is undone, and whether the edit is of the whole picture."""
    trust, radius = _likeness(original, edited) * shown, MARGIN * shown.numel() ** 0.5
    seed, spread = (limit * 4 ** (1 - 2 * sensitivity) for limit in LIMITS)
    corrected = undo_drift(edited, fit_drift(reduce(edited, 2), reduce(original, 2), reduce(trust, 2)))
    changed = find_regions(_difference(original, original.lerp(corrected, shown)), seed, spread, 2 * radius)
    drift = float(((corrected - edited).abs().amax(1, keepdim=True) * trust).sum() / (trust.sum() + 1e-9))
    # Colour given to a grey photograph, or taken from a coloured one, is no drift however faint it is.
    least, most = sorted(float((chroma(image) * trust).sum() / (trust.sum() + 1e-9)) for image in (original, edited))
    regraded = drift > MOST_DRIFT * (2 if changed.any() else 1) or most > 2 * least + 0.04
    return changed, regraded or bool(changed.sum() > NEARLY_ALL * shown.sum())


def _matched(edited: Tensor, small_edited: Tensor, small_original: Tensor, unchanged: Tensor) -> Tensor:
    """`edited` in the original's colours. What one colour map leaves is continued smoothly into the change, so no rim shows."""
    coarse_edited, coarse_original, known = (reduce(image, 2) for image in (small_edited, small_original, unchanged))
    drift = fit_drift(coarse_edited, coarse_original, known)
    rest, known = reduce((coarse_original - undo_drift(coarse_edited, drift)) * known, 2), reduce(known, 2)
    rest /= known.clamp(min=1e-6)
    return undo_drift(edited, drift).add_(expand(smooth(fill(rest, known)), edited)).clamp_(0, 1)


def _grown(changed: Tensor, shown: Tensor) -> Tensor:
    """A soft mask around `changed`. A change that runs to the edit's edge goes on over the strip that its shift left bare."""
    margin = max(1.0, MARGIN * changed.numel() ** 0.5)
    return feather(changed, margin / 2, 2 * margin).maximum(feather(changed, 5 * margin, margin) * (1 - shown))


def _note(part: float, whole: bool, homography: Tensor | None, size: Size) -> str:
    if not part:
        return "The edit changed nothing but drift, so this is the original. Raise 'sensitivity' to find a fainter change."
    note = f"{part:.1%} of the picture comes from the edit."
    if whole:
        note = f"The edit changed the whole picture, so it keeps its own colours. {note}"
    if homography is None:
        return f"{note} The two share no detail to align them by, so the edit was only resized."
    return note if homography is IDENTITY else f"{note} It was moved by up to {displacement(homography, size):.1f} pixels."


def merge_edit(original: Tensor, edited: Tensor, mask: Tensor | None, sensitivity: float, color_only: bool) -> Merged:
    """`original` (1, 3, H, W) with what `edited`, of any size, changed in it, or with what lies under `mask` (1, 1, H, W)."""
    size = size_of(original)
    small = scaled(size, min(COMPARED_PIXELS, edited.shape[2:].numel()))
    found = _alignment(original, edited, small)
    homography = IDENTITY if found is None else found
    small_original, small_edited = placed(original, IDENTITY, small), placed(edited, homography, small)
    shown = footprint(homography, small)
    changed, whole = _changes(small_original, small_edited, shown, sensitivity)
    taken = _grown(shown > 0 if whole else changed, shown)
    unchanged = (taken == 0) * shown * (1 if mask is None else shrink(mask, small) < 0.01)
    edited, whole = placed(edited, homography, size), not unchanged.any()
    if not whole:
        edited = _matched(edited, small_edited, small_original, unchanged)

    def merge(original: Tensor, edited: Tensor, mask: Tensor) -> Tensor:
        return original.lerp(with_luma(edited, luma(original)) if color_only else edited, mask)

    mask = expand(taken, original) if mask is None else mask
    return Merged(by_strips(merge, original, edited, mask), mask, _note(float(mask.mean()), whole, found, size))
