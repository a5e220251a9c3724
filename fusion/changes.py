"""Telling what an edit model was asked to change from what it changes anyway: colours drift, and texture is redrawn.

Models differ tenfold in how much of that they do, so each pair is held against its own unchanged part.
"""

from typing import NamedTuple

from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import weighted_mean
from .color import chroma
from .drift import fit_drift, undo_drift, weighted_quantile
from .flow import find_flow, stiffened
from .pyramid import beyond_range, local_mean, size_of, smooth
from .regions import closed, distance_to, find_regions, margin_of
from .warp import IDENTITY, placed

# A difference counts once it is a factor over a quantile of the pair's own. The first round's quantile is low, as it still
# includes the edit.
QUANTILES_AND_FACTORS = (0.75, 4.0), (0.95, 1.5)
LEAST_CHANGE = 4 / 255  # JPEG and an autoencoder stay under this
LEAST_EVIDENCE = 8e-4  # for find_regions: a spot 3% of the picture's side across, at twice the limit
PLAINLY = 0.3  # a difference that would show as a double outline
ALIKE = 0.2  # the likeness of detail with a correlation of 2/3
# The mean drift of real edits reaches 0.06. More than this was asked for, and so is half of it if nothing else changed.
MOST_DRIFT = 0.08
# The noise times the share that changed: under 2 levels for real local edits, and 9 for pictures that were drawn anew.
REDRAWN = 5 / 255


class Changes(NamedTuple):
    where: Tensor  # (1, 1, H, W), boolean
    whole: bool  # nothing of the original can be kept
    flow: Tensor | None  # smooth enough to move new things by
    drift: Tensor


def _likeness(original: Tensor, edited: Tensor) -> Tensor:
    """(1, 1, H, W): near 1 where both show the same detail, whatever its colour. Plain areas get next to nothing."""
    first, second = (smooth(grey) - local_mean(grey, 2) for grey in (luma(original), luma(edited)))
    return (2 * local_mean(first * second, 3) / (local_mean(first**2 + second**2, 3) + 1e-5)).clamp(min=0.1) ** 4


def _difference(original: Tensor, edited: Tensor, likeness: Tensor, trust: Tensor) -> Tensor:
    """(1, 1, H, W): how far either picture leaves the range of colours that the other has nearby.

    So edges may move and texture be redrawn. But new lettering stays in the range of the old, so part of the plain difference
    counts too: where the detail is not alike at all, and everywhere as far as the model copied faithfully.
    """
    first, second = smooth(original), smooth(edited)
    beyond = beyond_range(first, second, 2).maximum(beyond_range(second, first, 2)).amax(1, keepdim=True)
    plain = (first - second).abs().amax(1, keepdim=True)
    faithfulness = min(1.0, LEAST_CHANGE / 2 / (float(weighted_quantile(plain, trust, 0.75)) + 1e-6)) ** 2
    return smooth(beyond.maximum(plain * (0.5 - 0.5 * likeness / ALIKE).clamp(min=faithfulness)), 2)


def _mean(plane: Tensor, trust: Tensor) -> float:
    return float(weighted_mean(plane, trust))


def _is_recolored(original: Tensor, edited: Tensor, trust: Tensor) -> bool:
    """Colour given to a grey photograph, or taken from a coloured one, is no drift however faint it is."""
    least, most = sorted(_mean(chroma(image), trust) for image in (original, edited))
    return most > 2 * least + 0.04


def _with_remnants(where: Tensor, original: Tensor, edited: Tensor, limit: float) -> Tensor:
    """`where` with what differs close to it, and with all that plainly differs from there on, so that the seam cuts no letter."""
    margin, difference = margin_of(where), smooth((original - edited).abs().amax(1, keepdim=True))
    differs = (difference > 2 * limit) & (distance_to(where) < 3 * margin) | (difference > PLAINLY)
    return find_regions(closed(where | differs, margin), 2.0 * where, 0, 2 * margin)


def find_changes(original: Tensor, edited: Tensor, shown: Tensor, sensitivity: float) -> Changes:
    """For two small pictures after their homography. `shown` (1, 1, H, W) is 0 where the edit does not reach."""
    size, margin, usual = size_of(shown), margin_of(shown), shown
    flow = find_flow(original, edited)
    bent = original.lerp(placed(edited, IDENTITY, size, flow), shown)
    likeness = _likeness(original, bent)
    for quantile, factor in QUANTILES_AND_FACTORS:
        trust = likeness * usual + 1e-12
        drift = fit_drift(bent, original, trust)
        corrected, drifted = undo_drift(bent, drift), undo_drift(original, fit_drift(original, bent, trust))
        # Drift that clips a colour can be redone but not undone, so both ways are tried.
        undone, redone = _difference(original, corrected, likeness, trust), _difference(drifted, bent, likeness, trust)
        difference = undone.minimum(redone) * shown
        noise = factor * float(weighted_quantile(difference, trust, quantile))
        drift_size = _mean((corrected - bent).abs().amax(1, keepdim=True), trust)
        # A strong drift that the map fits badly leaves patches of nearly its own size.
        limit = max(noise, min(2 * noise, 0.8 * drift_size), LEAST_CHANGE)
        where = find_regions(difference > limit, difference / limit, LEAST_EVIDENCE, 2 * margin)
        # Small finds may be noise themselves, so the next round leaves out only the broad ones.
        usual = shown * (distance_to(distance_to(~where) > 3 * margin) > 5 * margin)
    share, strictness = float(where.sum() / shown.sum()), 4 ** (1 - 2 * sensitivity)
    limit *= strictness
    where = find_regions(difference > limit, difference / limit, LEAST_EVIDENCE, 2 * margin)
    regraded = drift_size > MOST_DRIFT / (1 if share else 2) or _is_recolored(original, bent, trust)
    stiff = stiffened(flow, likeness * shown * (distance_to(where) > 2 * margin))
    where = _with_remnants(where, original, undo_drift(placed(edited, IDENTITY, size, stiff), drift), limit)
    # If nothing stands out in a noisy pair, the edit may be hidden in the noise.
    redrawn = noise * (share or 1) > REDRAWN * strictness
    return Changes(where, regraded or redrawn or bool(where[shown > 0].all()), stiff, drift)
