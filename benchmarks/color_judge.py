"""Judge colours with scikit-image's CIEDE2000, which no energy uses. Images are ComfyUI's (1, H, W, 3); colours are (K, 3)."""

import numpy as np
import torch
import torch.nn.functional as F
from skimage import color, measure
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
