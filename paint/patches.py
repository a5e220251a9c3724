"""A picture as patches of like colour and place, and how firmly each two belong to one thing."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import scaled, stretch

COUNT, GRID_PIXELS = 160, 96**2
# What counts as one unit apart: in L*, a*, b*, and down and across the picture. Light varies on one thing far more than hue does.
UNITS = (14.0, 4.0, 5.0, 0.4, 0.4)
# In squared units: how softly pixels belong to patches. Bonds are measured more softly, so that they bridge a fold or a shadow.
SOFTNESS, BOND_SOFTNESS = 0.4, 1.0
CHUNK = 2**13  # pixels; their memberships then fit in the processor's cache


def _features(lab: Tensor) -> Tensor:
    """(H * W, 5), in units."""
    y, x = torch.meshgrid(*((torch.arange(side, device=lab.device) + 0.5) / side for side in lab.shape[2:]), indexing="ij")
    return torch.stack([plane.flatten() / unit for plane, unit in zip([*lab[0], y, x], UNITS, strict=True)], 1)


def _memberships(features: Tensor, centres: Tensor, softness: float) -> Tensor:
    """softmax(-|f - c|^2 / softness) over the centres: (pixels, patches)."""
    scores = torch.addmm(-centres.square().sum(1) / softness, features, centres.T, alpha=2 / softness)
    # Far smaller terms would be denormal numbers, which are slow.
    return scores.sub_(scores.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)


class Patches(NamedTuple):
    """All on the CPU."""

    centres: Tensor  # (N, 5), in units
    members: Tensor  # (h, w, N): how much each cell of a coarse grid belongs to each patch
    area: Tensor  # (N,): each patch's share of the mask
    bonds: Tensor  # (N, N): the share of the mask that lies between two patches, and would be blotchy if they differed

    @classmethod
    def of(cls, lab: Tensor, mask: Tensor) -> "Patches":
        """By k-means on `lab` (1, 3, H, W)."""
        grid = scaled((lab.shape[2], lab.shape[3]), GRID_PIXELS)
        small, weights = stretch(torch.cat([lab, mask], 1), grid).cpu().split([3, 1], 1)
        features, weights = _features(small), F.normalize(weights.flatten() + 1e-6, 1, dim=0)
        centres = features[torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:COUNT]]
        for _ in range(6):
            members = _memberships(features, centres, 0.05)
            centres = members.T @ features / members.sum(0)[:, None]
        members, soft = (_memberships(features, centres, softness) for softness in (SOFTNESS, BOND_SOFTNESS))
        return cls(centres, members.view(*grid, -1), weights @ members, (soft * weights[:, None]).T @ soft)

    @property
    def colors(self) -> Tensor:
        """(N, 3), in CIELAB."""
        return self.centres[:, :3] * torch.tensor(UNITS[:3])

    def mean(self, plane: Tensor) -> Tensor:
        """Of `plane` (1, 1, H, W) in each patch: (N,)."""
        cells = stretch(plane, (self.members.shape[0], self.members.shape[1])).cpu().flatten()
        return cells @ self.members.flatten(0, 1) / self.members.sum((0, 1))

    def spread(self, values: Tensor, lab: Tensor) -> Tensor:
        """The patches' `values` (N, C) at each pixel of `lab`, as (1, C, H, W).

        It is a smooth function of colour and place, so it has no edge where the picture has none.
        """
        centres, values = self.centres.to(lab), values.to(lab)
        spread = torch.cat([_memberships(chunk, centres, SOFTNESS) @ values for chunk in _features(lab).split(CHUNK)])
        return spread.T.reshape(1, -1, *lab.shape[2:])
