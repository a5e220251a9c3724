"""Finding what moved between two aligned frames that differ in exposure or in focus. The pictures are thumbnails."""

import torch
from torch import Tensor

from .pyramid import beyond_range, expand, local_mean, local_range, smooth, thumbnail
from .regions import find_regions, margin_of
from .tone import CLIPPED, apply_curve, fit_curve

# The least difference that counts. Defocus at an outline is no plain blur, so a stack needs the larger.
BRACKET_LIMIT, STACK_LIMIT = 0.03, 0.06
OUTLINE = 1.0  # the least rise of the difference over two pixels, in limits, at the rim of a thing that moved
LEAST_EVIDENCE = 1e-4  # for find_regions: a distant person has several times this
NOISE = 1.5 / 255  # of the darker frame, which the tone curve amplifies
MOST_FLARE = 0.08  # a soft change up to this size is flare or passing light, which looks better fused than replaced
FOCUS_PIXELS = 2**14  # so few that most defocus is a small blur


def _unexplained_by_exposure(darker: Tensor, brighter: Tensor, where: Tensor) -> Tensor:
    """How far `brighter` is from `darker` under the tone curve that fits them at `where`. That curve clips as `brighter` does."""
    curve = fit_curve(darker, brighter, where)
    expected = apply_curve(darker, curve)
    flare = local_mean(brighter - expected, 4).clamp(-MOST_FLARE, MOST_FLARE)
    expected += (brighter - expected).clamp(flare.clamp(max=0), flare.clamp(min=0))
    # Edges never match quite: they bloom, and near things shift a little more than far ones.
    difference = beyond_range(expected, brighter, 1).maximum(beyond_range(brighter, expected, 1))
    difference -= (apply_curve(darker + NOISE, curve) - apply_curve(darker - NOISE, curve)) / 2
    # A camera mixes its channels, so the weaker ones follow no curve in a strong colour, and least once the strongest nears white.
    strength = darker / (darker.amax(1, keepdim=True) + 1e-3)
    unclipped = ((CLIPPED - brighter.amax(1, keepdim=True)) / 0.1).clamp(0, 1)
    difference *= torch.lerp((5 * strength - 4).clamp(min=0.12), strength.maximum(brighter), unclipped)
    return smooth(difference.amax(1, keepdim=True).clamp(min=0))


def _unexplained_by_focus(frame: Tensor, other: Tensor) -> Tensor:
    """The difference that is left at each place under the best blur of either picture."""
    first, second = (thumbnail(image, FOCUS_PIXELS) for image in (frame, other))
    # A lens blurs light, not pixel values, so busy places also get brighter.
    slack, least = 0.25 * smooth(local_range(first).maximum(local_range(second)), 2), torch.ones(())
    for sharp, soft in ((first, second), (second, first)):
        for blurred in (sharp, smooth(sharp), smooth(sharp, 3), *(local_mean(sharp, halvings) for halvings in (1, 2, 3))):
            least = least.minimum(smooth(((blurred - soft).abs() - slack).clamp(min=0).amax(1, keepdim=True), 2))
    return expand(least, frame)


def find_motion(frame: Tensor, other: Tensor, compared: Tensor, bracket: bool) -> Tensor:
    """(1, 1, H, W): true where the two show different things, within the boolean `compared`."""
    if not compared.any():
        return compared
    if bracket:
        darker, brighter = sorted((frame, other), key=lambda image: float(image.mean()))
        score = _unexplained_by_exposure(darker, brighter, compared) / BRACKET_LIMIT
        # What moved bends the curve, so it is fitted again without the worst places.
        still = compared & (score <= score[compared].quantile(0.7).clamp(min=0.3))
        score = _unexplained_by_exposure(darker, brighter, still) / BRACKET_LIMIT
        # Drifting clouds differ with no outline, and look better fused than replaced.
        evidence = local_range(score) / OUTLINE
    else:
        score = evidence = _unexplained_by_focus(frame, other) / STACK_LIMIT
    return find_regions((score > 1) & compared, evidence, LEAST_EVIDENCE, 2 * margin_of(compared))
