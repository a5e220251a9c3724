"""Image pyramids on planes (N, C, H, W) of any size."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _sums(x: Tensor, axis: int, stride: int) -> Tensor:
    """The binomial filter 1 3 3 1 (stride 2) or 1 2 1 (stride 1) along an axis of a padded plane, not normalised."""
    taps = [x.narrow(axis, start, x.shape[axis] - stride - 1) for start in range(stride + 2)]
    taps = [tap[..., ::stride, :] if axis == 2 else tap[..., ::stride] for tap in taps]
    return (taps[0] + taps[-1]).add_(taps[1] + taps[2], alpha=3) if stride == 2 else (taps[0] + taps[2]).add_(taps[1], alpha=2)


def reduce(x: Tensor) -> Tensor:
    """Half the size, rounded up."""
    padded = F.pad(x, (1, 1 + x.shape[3] % 2, 1, 1 + x.shape[2] % 2), mode="replicate")
    return _sums(_sums(padded, 2, 2), 3, 2).div_(64)


def expand(x: Tensor, like: Tensor) -> Tensor:
    """Undoes one or more `reduce`s, up to the size of `like`."""
    factor = 1
    while x.shape[2] * factor < like.shape[2] or x.shape[3] * factor < like.shape[3]:
        factor *= 2
    return F.interpolate(x, scale_factor=factor, mode="bilinear")[:, :, : like.shape[2], : like.shape[3]]


def smooth(x: Tensor, times: int = 1) -> Tensor:
    """A Gaussian blur with variance times / 2."""
    for _ in range(times):
        x = _sums(_sums(F.pad(x, (1, 1, 1, 1), mode="replicate"), 2, 1), 3, 1).div_(16)
    return x


def gaussian(x: Tensor, depth: int) -> list[Tensor]:
    levels = [x]
    for _ in range(depth):
        levels.append(reduce(levels[-1]))
    return levels


def fill(image: Tensor, cover: Tensor) -> Tensor:
    """`image` where `cover` is 1, continued smoothly into the places where it is 0."""
    if max(image.shape[2:]) == 1:
        return image
    coarse_cover = reduce(cover)
    coarse = fill(reduce(image * cover) / coarse_cover.clamp(min=1e-12), (4 * coarse_cover).clamp(max=1))
    return torch.lerp(expand(coarse, image), image, cover)
