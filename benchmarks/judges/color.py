"""Judge colours with scikit-image's CIEDE2000, which no energy uses. Images are ComfyUI's (1, H, W, 3); colours are (K, 3)."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage import color, measure, metrics
from torch import Tensor

SPECK = 12  # pixels


def _differences(image: Tensor, colors: Tensor) -> Tensor:
    """(H, W, K)."""
    ours, theirs = np.broadcast_arrays(color.rgb2lab(image[0].numpy())[:, :, None], color.rgb2lab(colors.numpy()))
    return torch.from_numpy(color.deltaE_ciede2000(ours, theirs))


def color_errors(image: Tensor, colors: Tensor) -> Tensor:
    """Each pixel's difference from the nearest of `colors`."""
    return _differences(image, colors).amin(2)


def shares_found(image: Tensor, colors: Tensor) -> Tensor:
    return F.one_hot(_differences(image, colors).argmin(2), len(colors)).float().mean((0, 1))


def specks(image: Tensor, colors: Tensor) -> int:
    """How many patches of one nearest colour are smaller than SPECK."""
    patches = measure.label(_differences(image, colors).argmin(2).numpy() + 1)
    return int((np.bincount(patches.ravel())[1:] < SPECK).sum())


def drift(image: Tensor, original: Tensor) -> float:
    """The mean difference between the two pictures' cells on an 8 x 8 grid."""
    grids = (F.adaptive_avg_pool2d(each.movedim(-1, 1), 8)[0].movedim(0, -1).numpy() for each in (image, original))
    return float(color.deltaE_ciede2000(*map(color.rgb2lab, grids)).mean())


class Verdict(NamedTuple):
    """The distance to the nearest brand colour alone rewards a blotchy poster, so read these together."""

    off_brand: float  # outside faces: the mean CIEDE2000 to the nearest tint or shade of a brand colour
    shown: float  # the share of the palette's coloured entries that cover 3% of the picture or more
    new_edges: float  # the share of the original's smooth places that now hold an edge
    detail: float  # the SSIM of lightness to the original's
    skin: float  # the mean CIEDE2000 to the original in the faces, or NaN


def _slope(lab: np.ndarray) -> np.ndarray:
    squares = sum(ndimage.gaussian_gradient_magnitude(plane, len(lab) / 256) ** 2 for plane in lab.transpose(2, 0, 1))
    return np.sqrt(squares) * len(lab) / 256


def judge(result: Tensor, original: Tensor, colors: Tensor, faces: Tensor | None = None) -> Verdict:
    """`faces` (H, W) is true on them."""
    ours, theirs, brand = (color.rgb2lab(each.clamp(0, 1).numpy()) for each in (result[0], original[0], colors))
    mix = np.linspace(-0.6, 0.6, 13)[:, None, None]
    shades = np.where(mix < 0, brand * (1 + mix), brand + mix * ((100, 0, 0) - brand))
    face = np.zeros(ours.shape[:2], bool) if faces is None else faces.numpy()
    apart = color.deltaE_ciede2000(*np.broadcast_arrays(ours[~face][::7], shades[:, :, None])).min(0)
    cover = np.array([((apart.argmin(0) == k) & (apart[k] < 6)).mean() for k in range(len(brand))])
    smooth = ndimage.maximum_filter(_slope(theirs), len(ours) // 50) < 1
    return Verdict(
        float(apart.min(0).mean()),
        float((cover[np.hypot(*brand[:, 1:].T) > 15] >= 0.03).mean()),
        float((_slope(ours)[smooth] > 3).mean()) if smooth.any() else 0.0,
        float(metrics.structural_similarity(ours[..., 0], theirs[..., 0], data_range=100)),
        float(color.deltaE_ciede2000(ours[face], theirs[face]).mean()) if face.any() else float("nan"),
    )
