"""A picture in exactly a palette's colours.

Inside a shape, a pixel takes the nearest colour. On an edge or a thin line it is a mix of two, and the nearest colour to a
mix is often a third. So there it is split into a ground and an ink, and takes one of them, or their blend.

It works in NumPy on 8-bit planes, on which a comparison costs a fraction of what it does on torch's floats.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..color import luma
from ..filters import soften
from ..resample import scaled, stretch

# Levels of sRGB to roughly CIELAB. It is linear, so that the mix of two colours lies on the line between them.
OPPONENT = np.array([[0.30, 0.59, 0.11], [0.60, -0.95, 0.35], [0.30, 0.65, -0.95]], np.float32) * np.float32(100 / 255)
GRAIN = 16  # levels. What differs less from its surroundings, averaged over 3 x 3 pixels, is grain and not a line
STEEP = 40  # levels, between a pixel's opposite neighbours
# Eyes and lips differ from the skin by less than a palette's colours do, so contrast at their size is raised.
FEATURE_SIZE, FEATURE_GAIN = 1 / 48, 0.9
STRIP_PIXELS = 2**18  # few enough to stay in the processor's cache
HALO, BLUR_REACH = 12, 4  # pixels: as far as all the filters together reach, and the last of them


def _around(planes: np.ndarray, reach: int, axis: int) -> list[np.ndarray]:
    """`planes` shifted by each distance up to `reach`. What wraps around stays within the halo."""
    return [np.roll(planes, shift, axis) if shift else planes for shift in range(-reach, reach + 1)]


def _box_sum(planes: np.ndarray, reach: int) -> np.ndarray:
    for axis in (-1, -2):
        first, *others = _around(planes, reach, axis)
        planes = sum(others, first)
    return planes


def _median(planes: np.ndarray) -> np.ndarray:
    """The median of five along the rows, and then along the columns."""
    low, high = np.minimum, np.maximum
    for axis in (-1, -2):
        a, b, c, d, e = _around(planes, 2, axis)
        lower, upper = high(low(a, b), low(c, d)), low(high(a, b), high(c, d))
        planes = high(low(lower, upper), low(high(lower, upper), e))
    return planes


def _nearest(points: np.ndarray, palette: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `points` (3, N), the index of the nearest of `palette` (K, 3), and the distance to it."""
    labels, best = np.zeros(points.shape[1], np.uint8), np.full(points.shape[1], np.inf, np.float32)
    for label, color in enumerate(palette):
        distance = (-2 * color) @ points + color @ color
        np.maximum(labels, (distance < best) * np.uint8(label), out=labels)
        np.minimum(best, distance, out=best)
    return labels, np.sqrt(np.abs(best + np.square(points).sum(0)))


def _grounds(labels: np.ndarray, levels: np.ndarray, count: int) -> np.ndarray:
    """The commonest label within 3 pixels. A pixel on a slope counts for a fifth, as it may be a mix."""
    neighbours = [*_around(levels, 1, -1), *_around(levels, 1, -2)]
    span = (np.maximum.reduce(neighbours) - np.minimum.reduce(neighbours)).max(0)
    weights = 1 + (span < STEEP) * np.uint8(4)
    grounds, most = np.zeros_like(labels), np.zeros_like(labels)
    for label in range(count):
        votes = _box_sum((labels == label) * weights, 3)
        np.maximum(grounds, (votes > most) * np.uint8(label), out=grounds)
        np.maximum(most, votes, out=most)
    return grounds


def _inks(cores: np.ndarray, contrasts: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """The colours that strokes were drawn in. A thin one never reaches its ink, which lies up to its contrast beyond its core."""
    towards = palette @ contrasts - (cores * contrasts).sum(0)
    # The 1.2 makes a nearer colour win over a farther one on the same line.
    lengths = 1.2 * np.square(contrasts).sum(0) + 1e-3
    beyond = (towards / lengths).clip(0, 1)
    distances = np.square(palette).sum(1, keepdims=True) - 2 * palette @ cores
    return (distances + beyond * (beyond * lengths - 2 * towards)).argmin(0)


def _snap_strip(levels: np.ndarray, surround: np.ndarray, colors: np.ndarray, softness: float) -> np.ndarray:
    """`levels` (3, H, W), with a halo, to colours (H, W, 3). `surround` (H, W) is the lightness around each pixel."""
    height, width = levels.shape[1:]
    palette = 255 * colors @ OPPONENT.T
    median = _median(levels)
    is_line = np.abs(_box_sum(levels.astype(np.int16) - median, 1)).max(0) > 9 * GRAIN
    calm = median + (levels - median) * is_line
    points, shapes = (OPPONENT @ each.reshape(3, -1).astype(np.float32) for each in (calm, median))
    contrasts = points - shapes
    # No further than a place is from the palette, so that a graphic stays as it is. Lettering would clog.
    leeway = _nearest(points, palette)[1] * ~is_line.ravel()
    points[0] += np.clip(FEATURE_GAIN * (shapes[0] - surround.ravel()), -leeway, leeway)
    labels = _nearest(points, palette)[0].reshape(height, width)
    result = colors.take(labels.ravel(), 0)

    on_edge = np.logical_or.reduce([is_line, *(other != labels for axis in (0, 1) for other in _around(labels, 1, axis))])
    unused = HALO - BLUR_REACH
    places = np.flatnonzero(on_edge[unused:-unused]) + unused * width
    grounds = _grounds(labels, calm, len(colors)).take(places)
    ground = palette.T.take(grounds, 1)
    # The pixel, its four neighbours, and the four beyond them. The one that is least like the ground shows the ink.
    steps = np.array([0, -1, 1, -width, width, -2, 2, -2 * width, 2 * width])
    around = points.take(places + steps[:, None], 1) - ground[:, None]
    cores = places + steps[np.einsum("csn,csn->sn", around, around).argmax(0)]
    inks = _inks(points.take(cores, 1), contrasts.take(cores, 1), palette)

    line = palette.T.take(inks, 1) - ground
    mixes = np.einsum("csn,cn->sn", around[:, :5], line) / (np.square(line).sum(0) + 1e-6)
    # The edge is where the mix is a half. Dividing by the slope gives the distance from it in pixels.
    cover = (0.5 + (mixes[0] - 0.5) / (softness * np.ptp(mixes, axis=0).clip(max=1) + 1e-6)).clip(0, 1)[:, None]
    cover = cover if softness else cover.round()
    result[places] = colors.take(grounds, 0) * (1 - cover) + colors.take(inks, 0) * cover
    return result.reshape(height, width, 3)


def _keep_exact(snapped: np.ndarray, levels: np.ndarray, colors: np.ndarray) -> None:
    """Where `levels` (3, H, W) has one of `colors`, `snapped` (H, W, 3) gets it."""
    for color in colors:
        snapped[(levels == (255 * color).round().astype(np.uint8)[:, None, None]).all(0)] = color


def snap(image: Tensor, colors: Tensor, softness: float, progress: Callable[[int, int], None] = lambda *_: None) -> Tensor:
    """`image` (1, 3, H, W) in exactly `colors` (K, 3). Edges blend over about `softness` pixels.

    A pixel that has one of the colours keeps it. `progress(done, total)` is called for each strip of rows.
    """
    picture, palette, (height, width) = image.detach().cpu().float(), colors.cpu().float().numpy(), image.shape[2:]
    small = 100 * luma(stretch(picture, scaled((height, width), 128**2)))
    surround = F.interpolate(soften(small, 128 * FEATURE_SIZE), (height, width), mode="bilinear")[0, 0].numpy()
    rows, result = max(4 * HALO, STRIP_PIXELS // width), np.empty((height, width, 3), np.float32)
    mirrored_rows, sides = np.pad(np.arange(height), HALO, "reflect"), ((0, 0), (HALO, HALO))
    for top in range(0, height, rows):
        progress(top, height)
        lines = mirrored_rows[top : top + rows + 2 * HALO]
        levels = (255 * picture[0, :, lines].clamp(0, 1)).round().byte().contiguous().numpy()
        levels = np.pad(levels, ((0, 0), *sides), "reflect")
        strip = _snap_strip(levels, np.pad(surround[lines], sides, "reflect"), palette, min(softness, 1))
        if softness > 1:
            strip = soften(torch.from_numpy(strip).movedim(2, 0)[None], 0.4 * math.sqrt(softness**2 - 1))[0].movedim(0, 2).numpy()
        _keep_exact(strip, levels, palette)
        result[top : top + rows] = strip[HALO:-HALO, HALO:-HALO]
    progress(height, height)
    return torch.from_numpy(result).movedim(2, 0)[None].to(image)
