"""The picture that a run starts from, without what other nodes have made up in its latent."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.reference import Reference
from ..imaging.resample import stretch
from ..imaging.tiles import Decoder

# Upscale Latent's methods. Its bislerp is close to bilinear.
INTERPOLATIONS = ("nearest-exact", "bilinear", "bicubic", "area")
LEAST_FACTOR, MOST_FACTOR = 1.1, 4.0
# A latent was enlarged if an interpolation leaves under this share of what it would leave of white noise. Encoded photographs
# leave ten times as much.
UNEXPLAINED = 0.02
# VAE Encode (for Inpainting) fills its hole with middle grey, which autoencoders restore to within this.
FILL, FILL_TOLERANCE = 0.5, 0.03


def _enlarger(small: int, large: int, mode: str) -> Tensor:
    """The matrix (large, small) of an interpolation along one axis."""
    return F.interpolate(torch.eye(small)[None, None], (large, small), mode=mode)[0, 0]


def _unenlarged(latent: Tensor) -> Tensor:
    """The latent (1, C, h, w) that `latent` was interpolated from, by least squares. If there is none, `latent` itself."""
    planes, (height, width) = latent[0].cpu(), latent.shape[2:]
    rows = (planes - planes.mean((1, 2), keepdim=True)).transpose(0, 1).flatten(1)
    scatter = rows @ rows.T

    def unexplained(small: int, mode: str) -> float:
        basis = torch.linalg.qr(_enlarger(small, height, mode)).Q
        return float(1 - (basis.T @ scatter @ basis).trace() / scatter.trace()) / (1 - small / height)

    sizes = range(max(1, int(height / MOST_FACTOR)), int(height / LEAST_FACTOR) + 1)
    fits = ((unexplained(small, mode), small, mode) for small in sizes for mode in INTERPOLATIONS)
    # Of sizes that fit about equally well, the smallest is the true one.
    share, small, mode = min(fits, key=lambda fit: (round(fit[0], 3), fit[1]), default=(1.0, height, ""))
    if not share < UNEXPLAINED:
        return latent
    down = torch.linalg.pinv(_enlarger(small, height, mode))
    across = torch.linalg.pinv(_enlarger(max(1, round(width * small / height)), width, mode))
    return (down @ planes @ across.T)[None].to(latent)


def start_picture(latent: Tensor, hole: Tensor | None, decode: Decoder, size: tuple[int, int]) -> Reference:
    """The picture of `latent` (1, C, h, w) at `size`. `hole` (1, 1, H, W) is the noise mask.

    An enlarged latent decodes to false colours, so the one that it was made from is decoded. A hole that was filled with grey
    does not count.
    """
    image = stretch(decode(_unenlarged(latent)).clamp(0, 1), size)
    if hole is None:
        return Reference.whole(image)
    grey = (image - FILL).abs().amax(1, keepdim=True) < FILL_TOLERANCE
    # The node grows its mask beyond the fill, so a small hole is not all grey.
    is_filled = (grey * hole).sum() > hole.sum() / 3
    return Reference(image, 1 - (is_filled & (hole > 0)).to(image.dtype))
