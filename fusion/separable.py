"""Separable filters on float planes (N, H, W), by the torch operations that are quickest on a CPU.

A filter makes each row a weighted sum of a few rows, which is what `embedding_bag` does, in one vectorised pass. Columns are
filtered as the rows of the transposed planes. Beyond an edge, the edge repeats.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

# Up to this side, the calls cost more than the arithmetic, and two dense matrix products replace them all.
SMALL_SIDE = 110


class Filter(NamedTuple):
    """Every `stride`th row gives a new row for each of `starts`: the rows from that offset on, summed by its `weights`."""

    stride: int
    starts: tuple[int, ...]
    weights: tuple[tuple[float, ...], ...]


Filters = tuple[Filter, ...]


@functools.lru_cache(128)
def _bags(filters: Filters, planes: int, height: int, limit: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each filter: which rows of the stacked planes it reads, where in that list each sum starts, and the weights."""
    bags = []
    for stride, starts, weights in filters:
        firsts = (torch.arange(0, height, stride)[:, None] + torch.tensor(starts)).flatten()[:limit]
        taps = len(weights[0])
        rows = (firsts[:, None] + torch.arange(taps)).clamp(0, height - 1).flatten()
        factors = torch.tensor(weights).flatten().repeat(len(firsts))[: len(rows)]
        rows = (rows + height * torch.arange(planes)[:, None]).flatten()
        bags.append((rows, torch.arange(0, len(rows), taps), factors.repeat(planes)))
        height = len(firsts)
    return bags


def _down_the_rows(stack: Tensor, planes: int, filters: Filters, limit: int) -> Tensor:
    for rows, offsets, factors in _bags(filters, planes, stack.shape[0] // planes, limit):
        stack = torch.embedding_bag(stack, rows, offsets, per_sample_weights=factors)[0]
    return stack


def _transposed(stack: Tensor, planes: int, height: int) -> Tensor:
    """A channels-last shuffle is a transposition, and vectorised: three to six times quicker than `mT.contiguous()`."""
    area = stack.numel() // planes
    return torch.channel_shuffle(stack.as_strided((planes, area, 1, 1), (area, 1, area, area)), height).view(-1, height)


@functools.lru_cache(128)
def _matrices(filters: Filters, shape: torch.Size, limits: torch.Size) -> tuple[Tensor, Tensor]:
    """The left and right factors that do to planes of `shape` what `filters` do."""
    left, right = (_down_the_rows(torch.eye(side), 1, filters, limit) for side, limit in zip(shape[1:], limits, strict=True))
    return left.expand(shape[0], -1, -1), right.T.contiguous().expand(shape[0], -1, -1)


def transposed(x: Tensor) -> Tensor:
    planes, height, width = x.shape
    return _transposed(x.contiguous(), planes, height).view(planes, width, height)


def filtered_and_transposed(x: Tensor, filters: Filters, limits: torch.Size) -> Tensor:
    """`x` through `filters` in turn, along both axes. `limits` is the greatest height and width of the result."""
    if max(limits) <= SMALL_SIDE:
        x = x.mT
        left, right = _matrices(filters, x.shape, limits)
        return left.bmm(x.bmm(right))
    planes = x.shape[0]
    stack = _down_the_rows(x.contiguous().view(-1, x.shape[2]), planes, filters, limits[1])
    width = stack.shape[0] // planes
    return _down_the_rows(_transposed(stack, planes, width), planes, filters, limits[0]).view(planes, -1, width)
