"""The lines of a drawing or a photo: Canny's edges, with each stroke's two edges replaced by its centre line.

Strokes are what a morphological top-hat takes off the paper, so they may have any colour and lie in any light. Arrays are
(H, W) or (C, H, W).
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from .reference import Reference
from .resample import Size

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]

SIDE = 512  # of the square with as many pixels as the picture that is traced
WIDEST_STROKE = 0.035  # of that side; anything wider is a filled shape, and gets an outline
FAINTEST = 0.03  # the least contrast that counts, on clean paper: 8 levels of 255
BOLD = 0.3  # a contrast that counts however busy the picture is
ABOVE_GRAIN = 6  # a stroke needs this many times the median contrast, which is that of the paper's grain
SPECK = 4 * FAINTEST  # times the widest stroke: the least ink in a mark
EVEN_PAPER = 0.2  # around a drawing's strokes, the paper varies by less than this share of their contrast
EDGE_BLUR = 2.0  # finer detail is lost at the size that Sketch works at
EDGE_PERCENTILE = 90  # of the slopes, that an edge must reach somewhere: a photo keeps its main edges, not its texture
LINE_BLUR = 1.4  # in pixels of the result: about as wide as Sketch sees an edge
PAPER_CHROMA = 0.2  # paper and blackboards are about grey
NEIGHBOURS = np.ones((3, 3), bool)


class Tracing(NamedTuple):
    lines: Tensor  # (1, 1, h, w); 1 on a line
    keep: Tensor  # (1, 1, h, w); 0 where the picture says nothing
    is_drawing: bool


def _stroke_width(kept: Mask) -> int:
    """An odd number of pixels that the widest stroke fits in."""
    return round(WIDEST_STROKE * math.sqrt(kept.size)) // 2 * 2 + 3


def _hysteresis(contrast: Array, threshold: float) -> Mask:
    """What passes `threshold`, and whatever continues it at half that contrast."""
    threshold = min(max(threshold, FAINTEST), BOLD)
    return ndimage.binary_propagation(contrast > threshold, NEIGHBOURS, contrast > threshold / 2)


def _paper(planes: Array, width: int) -> Array:
    """`planes` without anything narrower than `width`. Closing wipes out dark strokes, and opening light ones."""
    papers = []
    for plane in planes:
        # The ink goes first, or the gaps in hatching would be wiped out instead. Most of a neighbourhood is paper.
        coarse = plane[::4, ::4]
        is_dark = (coarse - ndimage.median_filter(coarse, width // 2)).mean() < 0
        first, second = (ndimage.grey_closing, ndimage.grey_opening)[:: 1 if is_dark else -1]
        papers.append(second(first(plane, width), width))
    return np.stack(papers)


def _strokes(planes: Array, kept: Mask) -> Mask:
    """The ink of a drawing. A photo has none: its thin features do not stand on even paper."""
    width = _stroke_width(kept)
    planes = ndimage.gaussian_filter(planes, (0, 0.7, 0.7))
    paper = _paper(planes, width)
    ink = np.abs(planes - paper).max(0)
    # A stroke ends at half of its own contrast, whatever its neighbours' is.
    strokes = _hysteresis(ink, ABOVE_GRAIN * float(np.median(ink[kept]))) & (ink > ndimage.maximum_filter(ink, 5) / 2)
    # Dust and JPEG noise hold less ink than a short, faint stroke.
    marks, count = ndimage.label(strokes, NEIGHBOURS)
    strokes &= (ndimage.sum_labels(ink, marks, range(count + 1)) > SPECK * width)[marks]
    light = ndimage.uniform_filter(paper, (1, 2 * width, 2 * width))
    unevenness = ndimage.morphological_gradient(paper - light, (1, width, width)).max(0)
    counted = strokes & kept
    is_drawing = counted.any() and np.median(unevenness[counted] / ink[counted]) < EVEN_PAPER
    return strokes & is_drawing


def _centre_lines(strokes: Mask) -> Mask:
    """The medial axis: the ridge of the distance to a stroke's edge."""
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(strokes), 0.7)
    return strokes & (depth > ndimage.maximum_filter(depth, 3) - 0.5)


def _step_heights(planes: Array, sigma: float) -> Array:
    """The height of the sharp step that, blurred by `sigma`, would have each pixel's slope."""
    return sigma * math.sqrt(2 * math.pi) * np.stack([ndimage.gaussian_gradient_magnitude(plane, sigma) for plane in planes])


def _edges(planes: Array, kept: Mask, sharp_only: bool) -> Mask:
    """Canny's edges, each from the channel in which it is strongest."""
    from kornia.filters import canny

    thinned = canny(torch.from_numpy(planes)[:, None], kernel_size=13, sigma=(EDGE_BLUR, EDGE_BLUR), hysteresis=False)[0]
    heights = _step_heights(planes, EDGE_BLUR)
    crests, height = np.take_along_axis(thinned[:, 0].numpy(), heights.argmax(0)[None], 0)[0] > 0, heights.max(0)
    if sharp_only:
        # A sharp step has one height at every blur. A shadow's grows with the blur.
        crests &= height > _step_heights(planes, 3 * EDGE_BLUR).max(0) * 2 / 3
    return _hysteresis(height * crests, float(np.percentile(height[kept], EDGE_PERCENTILE)))


def _trace(planes: Array, kept: Mask) -> tuple[Mask, Mask]:
    """The centre lines of strokes, and the edges of everything else."""
    strokes = _strokes(planes, kept)
    beside_strokes = ndimage.binary_dilation(strokes, NEIGHBOURS, iterations=3)
    return _centre_lines(strokes), _edges(planes, kept, sharp_only=bool(strokes.any())) & ~beside_strokes


def _is_cut_out(colors: Array, kept: Mask, strokes: Mask, edges: Mask) -> bool:
    """Whether the mask's border is the subject's outline, as of a logo on a clear ground, and not just where a part ends."""
    if not ((strokes | edges) & kept).any():
        return True
    surrounded = np.concatenate([kept[0], kept[-1], kept[:, 0], kept[:, -1]]).mean() < 0.25
    on_paper = (strokes & kept).sum() > (edges & kept).sum() and np.median(np.ptp(colors, axis=0)[kept]) < PAPER_CHROMA
    return bool(surrounded and not on_paper)


def _drawn(lines: Mask, size: Size) -> Tensor:
    """`lines` at `size`, each with a Gaussian profile that peaks at 1: (1, 1, h, w)."""
    if not lines.any():
        return torch.zeros(1, 1, *size)
    distance = ndimage.distance_transform_edt(~lines, sampling=np.divide(size, lines.shape))
    profile = torch.from_numpy(np.exp(-0.5 * (distance / LINE_BLUR) ** 2)).float()
    return F.interpolate(profile[None, None], size, mode="bilinear")


def trace(picture: Reference, size: Size) -> Tracing:
    """The lines of one picture, at `size`."""
    # Enlarged further, a small picture would have no sharp edge left.
    scale = min(2.0, SIDE / math.sqrt(picture.size[0] * picture.size[1]))
    height, width = (max(16, round(side * scale)) for side in picture.size)
    image, keep = picture.at((height, width), torch.device("cpu"))
    if not keep.any():
        return Tracing(torch.zeros(1, 1, *size), torch.zeros(1, 1, *size), is_drawing=False)
    alpha = (keep[0, 0] / keep.max()).numpy()
    kept = alpha > 0.5
    # Left-out pixels take the nearest kept colour, so that the mask's border is no edge.
    rows, columns = ndimage.distance_transform_edt(~kept, return_distances=False, return_indices=True)
    colors = image[0].numpy()[:, rows, columns]
    strokes, edges = _trace(colors, kept)
    lines = (strokes | edges) & kept
    if not kept.all() and _is_cut_out(colors, kept, strokes, edges):
        centres, outline = _trace(alpha[None], np.ones_like(kept))
        strokes, lines = strokes | centres, lines | centres | outline
        # An outline needs some of the ground beside it.
        kept = ndimage.maximum_filter(kept | lines, _stroke_width(kept))
    counted = F.adaptive_max_pool2d(torch.from_numpy(kept)[None, None].float(), size)
    return Tracing(_drawn(lines, size) * counted, counted, is_drawing=bool(strokes.any()))
