"""Image pyramids on planes (N, H, W) of any size."""

from torch import Tensor

from .separable import Filter, filtered

HALVE = Filter(stride=2, starts=(-1,), weights=((1 / 8, 3 / 8, 3 / 8, 1 / 8),))
SOFTEN = Filter(stride=1, starts=(-1,), weights=((1 / 4, 1 / 2, 1 / 4),))
DOUBLE = Filter(stride=1, starts=(-1, 0), weights=((1 / 4, 3 / 4), (3 / 4, 1 / 4)))


def reduce(x: Tensor, times: int = 1, blur: int = 0) -> Tensor:
    """Half the size, rounded up, `times` times. Then a Gaussian blur with variance `blur` / 2."""
    return filtered(x, (HALVE,) * times + (SOFTEN,) * blur, x.shape[1:])


def smooth(x: Tensor, blur: int = 1) -> Tensor:
    return reduce(x, 0, blur)


def expand(x: Tensor, like: Tensor, times: int = 1) -> Tensor:
    """Undoes `times` halvings, bilinearly, up to the size of `like`."""
    return filtered(x, (DOUBLE,) * times, like.shape[1:])


def fill(image: Tensor, cover: Tensor) -> Tensor:
    """`image` where `cover` is 1, continued smoothly into the places where it is 0."""
    if cover.numel() == 1 or cover.amin() == 1:
        return image
    image, coarse_cover = image.contiguous(), reduce(cover)
    coarse = fill(reduce(image * cover) / coarse_cover.clamp(min=1e-12), (4 * coarse_cover).clamp(max=1))
    return expand(coarse, image).lerp_(image, cover)
