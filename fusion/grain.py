"""The grain that a photograph has and a model's copy of it lacks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .pyramid import expand, local_mean, size_of

TILE, MOST_TILES, SHEET = 32, 1024, 16  # pixels; tiles that are examined; tiles along a side of the grain, which then repeats
# Standard deviations. A tile is plain if the edit varies by less than the first. Grain under the second cannot be seen.
PLAIN, LEAST_GRAIN = 0.03, 0.5 / 255


def _tiles(image: Tensor) -> Tensor:
    """(N, C, TILE, TILE), from an even grid."""
    step = max(TILE, round((image.shape[2:].numel() / MOST_TILES) ** 0.5))
    return image[0].unfold(1, TILE, step).unfold(2, TILE, step).flatten(1, 2).movedim(1, 0).contiguous()


def _fine(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """The finest detail of each tile, without the rim, where it cannot be told, and its power (N,)."""
    detail = (tiles - local_mean(tiles, 2))[..., 4:-4, 4:-4]
    return detail, detail.square().mean((1, 2, 3))


def missing_grain(original: Tensor, edited: Tensor, unchanged: Tensor) -> Tensor | None:
    """Noise (1, 3, H, W) with the spectrum and colours of the original's grain, and the power by which it exceeds the edit's.

    Grain is what the quietest plain tiles show, within the small mask `unchanged`.
    """
    height, width = size_of(original)
    if min(height, width) < TILE:
        return None
    copies = _tiles(edited)
    # Clipping removes grain, so black and white tiles tell nothing.
    usable = (copies.std((2, 3)).amax(1) < PLAIN) & ((copies.mean((1, 2, 3)) - 0.5).abs() < 0.47)
    usable &= _tiles(expand(unchanged, original)).amin((1, 2, 3)) > 0.99
    if not usable.any():
        return None
    (own, powers), (_, copied_powers) = _fine(_tiles(original)[usable]), _fine(copies[usable])
    plain = (powers + copied_powers).argsort()[: 1 + len(powers) // 4]
    missing = float((powers - copied_powers)[plain].median())
    if missing < LEAST_GRAIN**2:
        return None
    # White noise through the filter of a tile has that tile's spectrum, and none of its shapes.
    spectra = torch.fft.rfft2(own[plain[torch.arange(SHEET**2) % len(plain)]], norm="ortho")
    white = torch.randn(SHEET**2, 1, *size_of(own), generator=torch.Generator().manual_seed(0))
    noise = torch.fft.irfft2(spectra * torch.fft.rfft2(white))
    noise *= (missing / (noise.square().mean((1, 2, 3), keepdim=True) + 1e-12)).sqrt()
    side = SHEET * own.shape[-1]
    sheet = F.fold(noise.flatten(1).T[None], side, own.shape[-1], stride=own.shape[-1])
    return sheet.repeat(1, 1, 1 + height // side, 1 + width // side)[..., :height, :width]
