"""Image pyramids on pictures (B, C, H, W) of any size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import Size, scaled, stretch
from .progress import pulse


def size_of(image: Tensor) -> Size:
    return image.shape[-2], image.shape[-1]


def _bilinear(image: Tensor, size: Size) -> Tensor:
    pulse()
    # On one thread torch would interleave three planar channels first, which takes longer than the resize.
    if image.is_contiguous():
        return F.interpolate(image.flatten(0, 1)[:, None], size, mode="bilinear").unflatten(0, image.shape[:2])[:, :, 0]
    return F.interpolate(image, size, mode="bilinear")


def _half(image: Tensor) -> Size:
    return (image.shape[2] + 1) // 2, (image.shape[3] + 1) // 2


def reduce(image: Tensor, times: int = 1) -> Tensor:
    """Half the size, rounded up, `times` times. On even sides the filter is the binomial [1, 3, 3, 1] / 8."""
    for _ in range(times):
        pulse()
        image = stretch(image, _half(image))
    return image


def halve(image: Tensor, times: int = 1) -> Tensor:
    """As `reduce`, by the mean of 2 x 2 pixels. It aliases more but is three times as quick, which suits weights and previews."""
    for _ in range(times):
        image = _bilinear(image, _half(image))
    return image


def shrink(image: Tensor, size: Size) -> Tensor:
    """An antialiased resize that is quick on a much larger picture."""
    while image.shape[2] >= 3 * size[0] and image.shape[3] >= 3 * size[1]:
        image = halve(image)
    return stretch(image, size)


def expand(image: Tensor, like: Tensor) -> Tensor:
    """A bilinear enlargement to the size of `like`."""
    return _bilinear(image, size_of(like))


def smooth(image: Tensor, times: int = 1) -> Tensor:
    """The binomial filter [1, 2, 1] / 4 along both axes: a blur of variance `times` / 2. Beyond an edge, the edge repeats."""
    for _ in range(times):
        image = F.pad(image, (1, 1, 1, 1), mode="replicate")
        image = (image[..., :-2, :] + image[..., 2:, :]).add_(image[..., 1:-1, :], alpha=2)
        image = (image[..., :-2] + image[..., 2:]).add_(image[..., 1:-1], alpha=2).div_(16)
    return image


def local_mean(image: Tensor, halvings: int) -> Tensor:
    """A cheap, wide blur, with a standard deviation of about 2^`halvings` pixels."""
    return expand(smooth(reduce(image, halvings)), image)


def fill(image: Tensor, known: Tensor) -> Tensor:
    """Push-pull interpolation: `image` where `known` (B, 1, H, W) is 1, continued smoothly into the places where it is 0."""
    if size_of(known) == (1, 1) or known.amin() == 1:
        return image
    image, coarse_known = image.contiguous(), reduce(known)
    # A coarse pixel counts as known once one of its four fine pixels is.
    coarse = fill(reduce(image * known) / coarse_known.clamp(min=1e-12), (4 * coarse_known).clamp(max=1))
    return expand(coarse, image).lerp_(image, known)


def thumbnail(image: Tensor, pixels: int) -> Tensor:
    """`image` shrunk to about `pixels` pixels, if it has more."""
    return shrink(image, scaled(size_of(image), pixels)).contiguous()


def local_range(image: Tensor) -> Tensor:
    """The largest minus the smallest value among each pixel and its four neighbours."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    around = torch.stack([image, padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]])
    return around.amax(0) - around.amin(0)


def _greatest(image: Tensor, radius: int) -> Tensor:
    """The largest value within `radius` pixels along both axes. It is several times as quick as torch's pooling."""
    for _ in range(radius):
        image = F.pad(image, (1, 1, 1, 1), mode="replicate")
        image = image[..., :-2, :].maximum(image[..., 2:, :]).maximum(image[..., 1:-1, :])
        image = image[..., :-2].maximum(image[..., 2:]).maximum(image[..., 1:-1])
    return image


def beyond_range(image: Tensor, other: Tensor, radius: int) -> Tensor:
    """How far each value of `image` lies outside the values that `other` has within `radius` pixels."""
    return (image - _greatest(other, radius)).maximum(-_greatest(-other, radius) - image).clamp(min=0)
