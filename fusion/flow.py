"""Dense alignment: the small, smooth shifts that are left between two pictures after their homography.

A flow (1, 2, h, w) holds the x and y that are added to each place before it is looked up, in the units of warp.py.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur
from .alignment import LEAST_SIDE, features, mismatch
from .pyramid import expand, local_mean, shrink, size_of, thumbnail
from .warp import centres

# The levels stop early, so that the flow stays too smooth to explain away a new pose or expression.
SIDES = 48, 96, 160
ITERATIONS = 5
STIFFNESS = 0.05  # the pull toward the neighbours' flow, against the squared slope of normalised detail
LEAST_SHIFT = 0.5  # pixels


def _bent(planes: Tensor, flow: Tensor) -> Tensor:
    height, width = size_of(flow)
    places = torch.stack([centres(width) + flow[:, 0], centres(height)[:, None] + flow[:, 1]], -1)
    return F.grid_sample(planes, places, padding_mode="border", align_corners=False)


def _step(fixed: Tensor, moving: Tensor, shift: Tensor) -> Tensor:
    """The shift in pixels that solves (sum w g g' + k I) s = sum w g (g' shift + fixed - moving) + k mean(shift) in each window."""
    slope = (moving + fixed)[:, 1:] / 2
    weighted = slope / (1 + (2 * mismatch(fixed, moving)[0]) ** 2)
    wanted = (slope * shift).sum(1, keepdim=True) + (fixed - moving)[:, :1]
    u, v = local_mean(weighted * wanted + STIFFNESS * shift, 2).unbind(1)
    xx, yy = (local_mean(weighted * slope, 2) + STIFFNESS).unbind(1)
    xy = local_mean(weighted[:, :1] * slope[:, 1:], 2)[:, 0]
    return torch.stack([yy * u - xy * v, xx * v - xy * u], 1) / (xx * yy - xy**2)


def find_flow(fixed: Tensor, moving: Tensor) -> Tensor:
    """Coarse-to-fine Lucas-Kanade. Places whose detail does not match have little say."""
    flow = torch.zeros(1, 2, 1, 1)
    for side in SIDES if min(size_of(fixed)) >= LEAST_SIDE else ():
        first, second = (features(thumbnail(luma(image), side**2)) for image in (fixed, moving))
        flow = expand(flow, first)
        pixel = 2 / torch.tensor(size_of(first)[::-1]).view(1, 2, 1, 1)
        for _ in range(ITERATIONS):
            flow = pixel * _step(first, _bent(second, flow), flow / pixel)
    return flow


def stiffened(flow: Tensor, trust: Tensor) -> Tensor | None:
    """The mean of `flow` under `trust` (1, 1, H, W), over so wide a window that it bends no straight line visibly.

    None if that is too small to be worth resampling for.
    """
    pixels = torch.tensor(size_of(trust)[::-1]).view(1, 2, 1, 1) / 2
    trust = shrink(trust, size_of(flow))
    sums = blur(torch.cat([flow * trust, trust], 1), 0.07 * trust.numel() ** 0.5)
    flow = sums[:, :2] / (sums[:, 2:] + 0.01)
    return flow if (flow * pixels).abs().max() > LEAST_SHIFT else None
