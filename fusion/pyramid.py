"""Image pyramids on planes (N, H, W) of any size."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Up to this side, a filter costs less as two matrix products than as the dozen operations that define it.
SMALL_SIDE = 144

Filter = Callable[[Tensor], Tensor]


def _halve(x: Tensor) -> Tensor:
    """The binomial filter 1 3 3 1, at every other pixel."""
    x = F.pad(x, (1, 1 + x.shape[2] % 2, 1, 1 + x.shape[1] % 2), mode="replicate")
    for axis in (1, 2):
        a, b, c, d = x.unfold(axis, 4, 2).unbind(-1)
        x = b.lerp(a, 0.25).lerp_(c.lerp(d, 0.25), 0.5)
    return x


def _soften(x: Tensor) -> Tensor:
    """The binomial filter 1 2 1."""
    x = F.pad(x, (1, 1, 1, 1), mode="replicate")
    for axis in (1, 2):
        a, b, c = x.unfold(axis, 3, 1).unbind(-1)
        x = a.lerp(c, 0.5).lerp_(b, 0.5)
    return x


def _double(x: Tensor) -> Tensor:
    """Bilinear, in half the time that F.interpolate takes."""
    x = F.pad(x, (1, 1, 1, 1), mode="replicate")
    for axis in (2, 1):
        a, b, c = x.unfold(axis, 3, 1).unbind(-1)
        pairs = x.new_empty(*b.shape[: axis + 1], 2, *b.shape[axis + 1 :])
        for neighbour, half in zip((a, c), pairs.unbind(axis + 1), strict=True):
            torch.lerp(b, neighbour, 0.25, out=half)
        x = pairs.flatten(axis, axis + 1)
    return x


@functools.lru_cache(128)
def _matrices(filters: tuple[Filter, ...], shape: torch.Size, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The left and right factors that do to planes of `shape` what `filters` do."""
    rows, columns = (torch.eye(side, dtype=dtype, device=device)[:, None] for side in shape[1:])
    for apply in filters:
        rows, columns = apply(rows), apply(columns)
    rows, columns = rows[:, 0].contiguous(), columns[:, 0].contiguous()
    return rows.T.expand(shape[0], -1, -1), columns.expand(shape[0], -1, -1)


def _filtered(x: Tensor, *filters: Filter) -> Tensor:
    while filters and max(x.shape[1:]) * (2 if filters[0] is _double else 1) > SMALL_SIDE:
        x, filters = filters[0](x), filters[1:]
    if not filters:
        return x
    left, right = _matrices(filters, x.shape, x.dtype, x.device)
    return left.bmm(x.bmm(right))


def reduce(x: Tensor, times: int = 1, blur: int = 0) -> Tensor:
    """Half the size, rounded up, `times` times. Then a Gaussian blur with variance `blur` / 2."""
    return _filtered(x, *[_halve] * times, *[_soften] * blur)


def smooth(x: Tensor, blur: int = 1) -> Tensor:
    return reduce(x, 0, blur)


def expand(x: Tensor, like: Tensor) -> Tensor:
    """Undoes one or more `reduce`s, up to the size of `like`, in a new tensor."""
    x, (height, width) = _filtered(x, _double), like.shape[1:]
    while x.shape[1] < height or x.shape[2] < width:
        x = _filtered(x, _double)
    return x if x.shape[1:] == (height, width) else x[:, :height, :width]


def fill(image: Tensor, cover: Tensor) -> Tensor:
    """`image` where `cover` is 1, continued smoothly into the places where it is 0."""
    if max(image.shape[1:]) == 1:
        return image
    coarse_cover = reduce(cover)
    coarse = fill(reduce(image * cover) / coarse_cover.clamp(min=1e-12), (4 * coarse_cover).clamp(max=1))
    return torch.lerp(expand(coarse, image), image, cover)
