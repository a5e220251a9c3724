"""The picture that a run starts from, without what other nodes have made up in its latent."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.reference import Reference
from ..imaging.resample import stretch
from ..imaging.tiles import Decoder

# Upscale Latent's methods. Its bislerp is close to bilinear, but is not linear, so it cannot be undone.
INTERPOLATIONS = ("nearest-exact", "bilinear", "bicubic", "area")
LEAST_FACTOR, MOST_FACTOR = 1.1, 4.0
# A latent was enlarged from a size whose interpolation leaves under this share of what the sizes beside it leave unexplained.
DIP = 0.6
ROUNDING = 1e-4  # of the variance; what is below this counts as explained
# VAE Encode (for Inpainting) fills its hole with middle grey, which autoencoders restore to within this.
FILL, FILL_TOLERANCE = 0.5, 0.03


def _enlarger(small: int, large: int, mode: str) -> Tensor:
    """The matrix (large, small) of an interpolation along one axis."""
    return F.interpolate(torch.eye(small)[None, None], (large, small), mode=mode)[0, 0]


def _unenlarged(latent: Tensor) -> Tensor | None:
    """The latent (1, C, h, w) that `latent` was interpolated from, or itself if it was not. None if that cannot be undone."""
    planes, (height, width) = latent[0].cpu(), latent.shape[2:]
    rows = (planes - planes.mean((1, 2), keepdim=True)).transpose(0, 1).flatten(1)
    scatter = rows @ rows.T

    def unexplained(small: int, mode: str) -> float:
        basis = torch.linalg.qr(_enlarger(small, height, mode)).Q
        return max(float(1 - (basis.T @ scatter @ basis).trace() / (scatter.trace() + 1e-12)), ROUNDING)

    sizes, dips = range(max(1, int(height / MOST_FACTOR) - 1), int(height / LEAST_FACTOR) + 2), []
    for mode in INTERPOLATIONS:
        left = {small: unexplained(small, mode) for small in sizes}
        dips += [(left[small] / min(left[small - 1], left[small + 1]), small, mode) for small in sizes[1:-1]]
    dip, small, mode = min(dips, default=(1.0, height, ""))
    if dip > DIP:
        return latent
    if unexplained(small, mode) > ROUNDING:
        return None if mode == "bilinear" else latent
    down = torch.linalg.pinv(_enlarger(small, height, mode))
    across = torch.linalg.pinv(_enlarger(max(1, round(width * small / height)), width, mode))
    return (down @ planes @ across.T)[None].to(latent)


def start_picture(latent: Tensor, hole: Tensor | None, decode: Decoder, size: tuple[int, int]) -> Reference:
    """The picture of `latent` (1, C, h, w) at `size`. `hole` (1, 1, H, W) is the noise mask.

    An enlarged latent decodes to false colours, so the one that it was made from is decoded. If that is lost, nothing counts.
    Neither does a hole that was filled with grey.
    """
    # A pixel-space model's latent is the picture, which may be enlarged without harm.
    original = latent if latent.shape[2:] == size else _unenlarged(latent)
    image = stretch(decode(latent if original is None else original).clamp(0, 1), size)
    if original is None:
        return Reference(image, torch.zeros_like(image[:, :1]))
    if hole is None:
        return Reference.whole(image)
    grey = (image - FILL).abs().amax(1, keepdim=True) < FILL_TOLERANCE
    # The node grows its mask beyond the fill, so a small hole is not all grey.
    is_filled = (grey * hole).sum() > hole.sum() / 3
    return Reference(image, 1 - (is_filled & (hole > 0)).to(image.dtype))
