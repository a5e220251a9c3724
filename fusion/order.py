"""Putting frames in order of exposure or of focus, as folder loaders give them in any."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..imaging.color import luma
from .pyramid import shrink, smooth, thumbnail
from .source import Source

SHARPNESS_PIXELS, CELLS = 2**18, (8, 8)


def brightness(frame: Source) -> float:
    step = 1 + min(frame.size) // 128
    mask = torch.ones(()) if frame.mask is None else frame.mask[..., ::step, ::step]
    return float((frame.image[..., ::step, ::step] * mask).mean() / (mask.mean() + 1e-9))


def sharpness(frame: Source) -> Tensor:
    """The logarithm of the finest detail's energy in each of CELLS, flattened."""
    grey = luma(thumbnail(frame.image, SHARPNESS_PIXELS))
    return (shrink((grey - smooth(grey)).square(), CELLS) + 1e-6).log().flatten()


def in_focus_order(frames: Sequence[Source], sharpnesses: Tensor) -> list[Source]:
    """The order in which sharpness changes least from frame to frame. The given one stays unless it is clearly worse."""
    distances = torch.cdist(sharpnesses, sharpnesses).tolist()

    def nearest_first(start: int) -> list[int]:
        path, left = [start], set(range(len(frames))) - {start}
        while left:
            path.append(min(left, key=distances[path[-1]].__getitem__))
            left.remove(path[-1])
        return path

    def length(path: Sequence[int]) -> float:
        return sum(distances[one][other] for one, other in zip(path, path[1:], strict=False))

    given, best = range(len(frames)), min(map(nearest_first, range(len(frames))), key=length)
    return [frames[index] for index in (best if 1.2 * length(best) < length(given) else given)]
