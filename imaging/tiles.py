"""Decoding in tiles, so that the backward pass holds one tile's activations at a time."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Decoder = Callable[[Tensor], Tensor]
"""A latent (B, C, h, w) to its picture (B, 3, H, W) in about 0..1, differentiably."""

HALO = 4  # latent cells of context on each side of a tile
LEAST_SIDE = 4 * HALO


class _Recomputed(torch.autograd.Function):
    """Keeps only its input. torch's own checkpoint would be undone by the hooks that copy streamed weights."""

    @staticmethod
    def forward(context: Any, latent: Tensor, decode: Decoder) -> Tensor:
        context.decode = decode
        context.save_for_backward(latent)
        return decode(latent.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        with torch.enable_grad():
            latent = context.saved_tensors[0].detach().requires_grad_()
            return torch.autograd.grad(context.decode(latent), latent, gradient)[0], None


def _spans(length: int, side: int) -> list[tuple[int, int, int, int]]:
    """For each tile along an axis: where it is read from and to, and where its own part starts and stops."""
    count = 1 if length <= side else math.ceil((length - 2 * HALO) / (side - 2 * HALO))
    cuts = [0, *(HALO + round(index * (length - 2 * HALO) / count) for index in range(1, count)), length]
    return [(max(start - HALO, 0), min(stop + HALO, length), start, stop) for start, stop in zip(cuts, cuts[1:], strict=False)]


def tiled(decode: Decoder, most_cells: int) -> Decoder:
    """`decode`, on no more than about `most_cells` latent cells at once. Each tile is decoded again for its gradient."""

    def decode_tile(latent: Tensor, rows: tuple[int, ...], columns: tuple[int, ...]) -> Tensor:
        tile = latent[:, :, rows[0] : rows[1], columns[0] : columns[1]]
        image = _Recomputed.apply(tile, decode)
        scale = image.shape[2] // tile.shape[2]
        height, width = (slice(scale * (span[2] - span[0]), scale * (span[3] - span[0])) for span in (rows, columns))
        return image[:, :, height, width]

    def decode_all(latent: Tensor) -> Tensor:
        height, width = latent.shape[2:]
        if height * width <= most_cells:
            return decode(latent)
        rows = _spans(height, max(math.isqrt(most_cells), LEAST_SIDE))
        columns = _spans(width, max(most_cells // max(stop - start for start, stop, _, _ in rows), LEAST_SIDE))
        return torch.cat([torch.cat([decode_tile(latent, row, column) for column in columns], 3) for row in rows], 2)

    return decode_all
