"""Seeing what the sources are: a bracket, a stack, two sensors' views of one scene, or cut-outs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size, scaled
from .alignment import LEAST_SIDE, SIMILARITY, has_detail, register
from .color import chroma
from .order import brightness, sharpness
from .progress import Progress
from .pyramid import local_mean, shrink, size_of, smooth
from .source import Source
from .tone import lit_like
from .warp import placed

PREVIEW_PIXELS = 2**14
GREY = 0.01  # mean chroma over mean luma; a photograph of a grey street has several times this
# Aligned grey frames of one camera correlate by more than this under a tone curve. Those of two sensors reach 0.7.
SAME_TONES = 0.8
IN_PLACE = 0.9  # frames that correlate so well as they are need no aligning to tell
# Edges of unrelated photographs correlate by 0.05 at most, and those of infrared pairs by 0.08 to 0.6.
SAME_EDGES = 0.06
# Ratios of brightness: two thirds of a stop, which is more than a stack's flicker, and a quarter of one.
BRACKETED, LEAST_BRACKETED = 1.22, 1.08
REFOCUSED = 0.4  # the logarithm of a ratio of sharpness; close neighbours of a real stack have 0.55


def _correlation(first: Tensor, second: Tensor) -> float:
    return float(torch.cosine_similarity((first - first.mean()).flatten(), (second - second.mean()).flatten(), 0))


def _greyness(first: Tensor, second: Tensor) -> tuple[bool, bool]:
    """Whether either is grey, and whether the other is clearly not."""
    least, most = sorted(float(chroma(image).mean() / (image.mean() + 1e-6)) for image in (first, second))
    return least < GREY, most > 3 * GREY


def _of_one_camera(darker: Tensor, brighter: Tensor) -> bool:
    grey, colored = _greyness(darker, brighter)
    if grey and colored:
        return False
    fixed, moving = lit_like(luma(darker), luma(brighter)), luma(brighter)
    if _correlation(fixed, moving) > IN_PLACE:
        return True
    found = register(fixed, moving, SIMILARITY)
    return found is not None and (not grey or _correlation(fixed, placed(moving, found.homography, size_of(fixed))) > SAME_TONES)


def _edges(image: Tensor) -> Tensor:
    """(1, 2, H, W): each slope with its angle doubled, so that it is the same whichever side is the brighter."""
    down, across = torch.gradient(smooth(luma(image)), dim=(2, 3))
    doubled = torch.cat([across**2 - down**2, 2 * across * down], 1) / (local_mean(across**2 + down**2, 2) + 1e-5)
    # Most pictures favour upright and level edges, which says nothing about this one.
    return doubled - local_mean(doubled, 3)


def _of_two_sensors(first: Tensor, second: Tensor) -> str | None:
    """'medical' for two scans of one shape on black, and 'infrared' for other pictures whose edges coincide."""
    shapes = [(image.amax(1) > 0.04).float() for image in (first, second)]
    if _greyness(first, second)[0] and max(shape.mean() for shape in shapes) < 0.8 and _correlation(*shapes) > 0.5:
        return "medical"
    return "infrared" if _correlation(_edges(first), _edges(second)) > SAME_EDGES else None


def _bracket_or_stack(frames: Sequence[Source], small: Size) -> str | None:
    """`frames` run from the darkest to the brightest. Blur brightens the mean, so deciles are compared."""
    darkest, brightest = (luma(shrink(frames[end].image, small)).quantile(torch.linspace(0.1, 0.9, 9)) + 0.02 for end in (0, -1))
    ratio = float((brightest / darkest).median())
    if ratio > BRACKETED:
        return "exposure"
    least, most = torch.stack([sharpness(frame) for frame in frames[:: 1 + len(frames) // 4]]).aminmax(dim=0)
    return "focus" if (most - least).quantile(0.9) > REFOCUSED else "exposure" if ratio > LEAST_BRACKETED else None


def recognise(sources: Sequence[Source], size: Size, progress: Progress) -> str:
    """The mode for `sources`, which are fused at `size`. Raises if that cannot be told."""
    small = scaled(size, PREVIEW_PIXELS)
    frames: list[Source] = []
    mode, previous, doubt = None, None, "The sources do not differ in exposure or in focus, or are too plain to tell"
    for source in progress.over(sorted(sources, key=brightness), len(sources)):
        preview = shrink(source.image, small)
        if min(small) < LEAST_SIDE or not has_detail(luma(preview)):
            continue
        if previous is not None and not _of_one_camera(previous, preview) and not (mode := _of_two_sensors(previous, preview)):
            doubt = "Sources {} and {} do not show the same view".format(*sorted((frames[-1].number, source.number)))
            break
        frames.append(source)
        previous = preview
    else:
        mode = mode or (_bracket_or_stack(frames, small) if len(frames) > 1 else None)
    if mode is None and len(sources) > 1 and all(source.mask is None for source in sources):
        raise ValueError(f"{doubt}. Take out any that does not belong, or set 'mode': 'blend' mixes any pictures.")
    return mode or "blend"


def line_up(sources: Sequence[Source], size: Size) -> bool:
    """False if some source shows nothing of the first one's scene."""
    small = scaled(size, PREVIEW_PIXELS)
    if min(small) < LEAST_SIDE:
        return True
    first = shrink(sources[0].image, small)
    return all(_of_two_sensors(first, shrink(source.image, small)) for source in sources[1:])
