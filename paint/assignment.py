"""Choosing a palette's colour for each patch of a picture, so that a whole thing takes one colour."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform
from torch import Tensor

from ..imaging.color import colors_to_lab
from .patches import Patches

# The costs are per share of the picture. In CIELAB, so much difference in lightness costs 1, and so does so much change of
# chroma, or loss of a thing's own hue.
LIGHTNESS_UNIT, CHROMA_UNIT, HUE_UNIT = 40.0, 35.0, 35.0
COHESION = 60.0  # for what lies between two patches of different colours
# Each colour that shows clearly on SHOWN of the picture earns VARIETY. That is enough to recolour a thing, but not to split a wall.
VARIETY, SHOWN = 1.3, 0.09
SHARE_ERROR = 30.0  # for missing a share that was typed. It outweighs all but splitting a flat colour
RECOLORED_SKIN, SPARED_OTHER = 400.0, 25.0  # the second is lower, so that a highlight or a lip goes with the skin around it


class Palette(NamedTuple):
    colors: Tensor  # (K, 3), on the CPU
    shares: Tensor  # (K,): of what is recoloured. NaN where a colour may take any share

    @property
    def lab(self) -> Tensor:
        return colors_to_lab(self.colors)


def saturation(lightness: Tensor, of_color: Tensor) -> Tensor:
    """How much of its chroma a colour of lightness `of_color` keeps, when it is mixed with black or white to `lightness`."""
    return torch.minimum(lightness / of_color.clamp(min=1), (100 - lightness) / (100 - of_color).clamp(min=1)).clamp(0, 1)


def _costs(patches: Patches, palette: Palette) -> Tensor:
    """(N, K): how far each patch would have to go to each colour."""
    own, lab = patches.colors[:, None], palette.lab
    chroma = saturation(own[..., :1], lab[:, :1]) * lab[:, 1:]
    lost_hue = own[..., 1:].norm(dim=2) - own[:, 0, 1:] @ F.normalize(lab[:, 1:], dim=1, eps=15).T
    lightness = ((own[..., 0] - lab[:, 0]) / LIGHTNESS_UNIT).square()
    return lightness + (own[..., 1:] - chroma).norm(dim=2) / CHROMA_UNIT + lost_hue / HUE_UNIT


def _groups(patches: Patches) -> Tensor:
    """(2N - 1, N): each patch, and each group that forms as the most firmly bonded are merged, until all are one."""
    area = patches.area + 1e-6
    firmness = (patches.bonds / area.outer(area)).log1p()
    groups = list(torch.eye(len(area)))
    if len(groups) > 1:
        for first, second, *_ in linkage(squareform((firmness.max() - firmness).numpy(), checks=False), "average"):
            groups.append(groups[int(first)] + groups[int(second)])
    return torch.stack(groups)


def _cover(patches: Patches, palette: Palette) -> Tensor:
    """(N, K): what each patch would add to each colour's share. A free colour counts as far as it shows at the patch's lightness."""
    shows = saturation(patches.colors[:, :1], palette.lab[:, 0]).square()
    return patches.area[:, None] * torch.where(palette.shares.isnan(), shows, 1.0)


def _share_costs(covered: Tensor, whole: Tensor, wanted: Tensor) -> Tensor:
    """For colours that have `covered` (..., K), of `whole` that is recoloured."""
    missed = (covered / whole.clamp(min=1e-6) - wanted).abs()
    return torch.where(wanted.isnan(), -VARIETY * (covered / SHOWN).clamp(max=1), SHARE_ERROR * missed)


def _sparing_costs(skin: Tensor) -> Tensor:
    other = 0.45 - skin
    return other * torch.where(other > 0, SPARED_OTHER, RECOLORED_SKIN)


def assign(patches: Patches, palette: Palette, skin: Tensor | None = None) -> Tensor:
    """(N, K + 1), one-hot: each patch's colour. The last stands for its own, which it keeps if it is mostly `skin` (N,).

    This lowers a Potts energy: sum_n area_n cost(n, k_n) + COHESION sum_nm bond_nm [k_n != k_m] + the cost of the shares.
    Each round deals the colours anew to the regions as they are, and then gives one colour to the group that gains most by it.
    """
    costs, cover, count = _costs(patches, palette), _cover(patches, palette), len(palette.colors)
    sparing = costs.amin(1) + (RECOLORED_SKIN if skin is None else _sparing_costs(skin))
    costs = patches.area[:, None] * torch.cat([costs, sparing[:, None]], 1)
    labels, tree = torch.eye(count + 1), _groups(patches)
    chosen, lowest = labels[costs.argmin(1)], torch.inf
    for _ in range(len(costs)):
        regions = chosen[:, :count]
        area = patches.area * regions.sum(1)
        table = regions.T @ costs[:, :count] + _share_costs(regions.T @ cover, area.sum(), palette.shares)
        chosen = chosen[:, [*linear_sum_assignment(table.T.numpy())[1], count]]

        # For each group and each colour that it could take: (G, K + 1).
        moved = torch.cat([tree, chosen.T])
        rest, differ = 1 - moved, patches.bonds * (1 - chosen @ chosen.T)
        broken = (rest @ differ * rest).sum(1, keepdim=True) / 2 + (moved @ patches.bonds * rest) @ (1 - chosen)
        covered = (rest @ (cover * chosen[:, :count]))[:, None] + (moved @ cover)[:, None] * labels[:, :count]
        whole = (rest @ area)[:, None] + (moved @ patches.area)[:, None] * (1 - labels[count])
        energies = (rest @ (costs * chosen).sum(1))[:, None] + moved @ costs + COHESION * broken
        energies += _share_costs(covered, whole[..., None], palette.shares).sum(2)
        group, label = divmod(int(energies.argmin()), len(labels))
        if energies[group, label] > lowest - 1e-4:
            break
        chosen, lowest = torch.where(moved[group, :, None] > 0, labels[label], chosen), float(energies[group, label])
    return chosen
