"""Image pyramids on planes (N, H, W) of any size.

Every other level is held transposed, which saves each step between levels a pass. So planes of one level may be combined
pixel by pixel, and `expand` brings them back upright.
"""

from torch import Tensor

from .separable import Filter, filtered_and_transposed, transposed

HALVE = Filter(stride=2, starts=(-1,), weights=((1 / 8, 3 / 8, 3 / 8, 1 / 8),))
SOFTEN = Filter(stride=1, starts=(-1,), weights=((1 / 4, 1 / 2, 1 / 4),))
DOUBLE = Filter(stride=1, starts=(-1, 0), weights=((1 / 4, 3 / 4), (3 / 4, 1 / 4)))


def reduce(x: Tensor, times: int = 1, blur: int = 0) -> Tensor:
    """Half the size, rounded up, and transposed, `times` times. Then a Gaussian blur with variance `blur` / 2."""
    x = filtered_and_transposed(x, (HALVE,) * times + (SOFTEN,) * blur, x.shape[:0:-1])
    return x if times % 2 else transposed(x)


def smooth(x: Tensor, blur: int = 1) -> Tensor:
    return reduce(x, 0, blur)


def expand(x: Tensor, like: Tensor, times: int = 1) -> Tensor:
    """Undoes `reduce(like, times)`, bilinearly."""
    return filtered_and_transposed(x if times % 2 else transposed(x), (DOUBLE,) * times, like.shape[1:])


def fill(image: Tensor, cover: Tensor) -> Tensor:
    """`image` where `cover` is 1, continued smoothly into the places where it is 0."""
    if cover.numel() == 1 or cover.amin() == 1:
        return image
    image, coarse_cover = image.contiguous(), reduce(cover)
    coarse = fill(reduce(image * cover) / coarse_cover.clamp(min=1e-12), (4 * coarse_cover).clamp(max=1))
    return expand(coarse, image).lerp_(image, cover)
