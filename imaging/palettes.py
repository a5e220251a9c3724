"""A few colours: taking them from a picture, showing them, and snapping a picture to them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .color import colors_to_lab, to_lab
from .filters import soften
from .reference import Reference
from .transport import sample_colors

MOST_TAKEN = 12
# A picture is described by as few colours as leave its pixels this near one, in RMS CIELAB distance.
NEAR_ENOUGH = 7.0
# A rarer colour is most likely the blend along an edge.
LEAST_SHARE = 0.015
SWATCH_SIZE = (64, 512)


def without_black_ground(reference: Reference) -> Reference | None:
    """`reference` less its pure black, if that lies all around it. Load Image gives a transparent ground as such a black."""
    black = reference.image.amax(1, keepdim=True) == 0
    border = torch.cat([black[..., [0, -1], :].flatten(1), black[..., [0, -1]].flatten(1)], 1)
    grounded = (border.float().mean(1) > 0.9) & ~black.flatten(1).all(1)
    return reference._replace(keep=reference.keep * ~(black & grounded.view(-1, 1, 1, 1))) if grounded.any() else None


def _clusters(lab: Tensor) -> Tensor:
    """Each point's cluster (N,), by k-means. The cluster with the most error is split until the points are NEAR_ENOUGH."""
    centres = lab.mean(0, keepdim=True)
    while True:
        for _ in range(10):
            distances, labels = torch.cdist(lab, centres).min(1)
            members = F.one_hot(labels, len(centres)).T.to(lab)
            centres = members @ lab / members.sum(1, keepdim=True).clamp(min=1)
        if len(centres) == MOST_TAKEN or distances.square().mean() < NEAR_ENOUGH**2:
            return labels
        worst = (members @ distances.square()).argmax()
        centres = torch.cat([centres, lab[(distances * members[worst]).argmax(), None]])


def main_colors(reference: Reference) -> tuple[Tensor, Tensor]:
    """Colours (K, 3) and their shares (K,), largest first. Each is a pixel of the reference, never an average."""
    pixels = sample_colors(reference)
    # Sorted, so that the order of a batch cannot matter, and thinned, so that a large batch costs no more.
    pixels = pixels[(pixels @ torch.tensor([1.0, 2**-8, 2**-16])).argsort()][:: max(1, len(pixels) // 2**14)]
    lab = colors_to_lab(pixels)
    labels = _clusters(lab)
    counts, order = labels.bincount().sort(descending=True, stable=True)
    colors = []
    for label in order[counts >= LEAST_SHARE * len(pixels)]:
        members = lab[labels == label]
        # The median is a logo's exact colour, where the mean would be tinted by its edges.
        colors.append(pixels[labels == label][(members - members.median(0).values).norm(dim=1).argmin()])
    return torch.stack(colors), counts[: len(colors)] / counts[: len(colors)].sum()


def swatch(colors: Tensor, shares: Tensor) -> Tensor:
    """A bar (1, 3, H, W) in which each colour is as wide as its share."""
    height, width = SWATCH_SIZE
    columns = torch.searchsorted(shares.cumsum(0), (torch.arange(width) + 0.5) / width).clamp(max=len(colors) - 1)
    return colors[columns].T[None, :, None].expand(-1, -1, height, -1)


def squared_distances(lab: Tensor, colors: Tensor) -> Tensor:
    """From each pixel of `lab` (1, 3, H, W) to each of `colors` (K, 3), as (1, K, H, W)."""
    return torch.cdist(colors, lab[0].flatten(1).T).square().view(1, -1, *lab.shape[2:])


def snap(image: Tensor, colors: Tensor, softness: float) -> Tensor:
    """`image` (1, 3, H, W) in exactly `colors` (K, 3). Edges blend over about `softness` pixels.

    Each pixel votes for its nearest colour, and the votes are blurred. So specks, and the fringe of a third colour along
    an edge, are outvoted. A pixel that already has a colour exactly keeps a vote of its own, so fine lettering survives.
    """
    distances = squared_distances(to_lab(image), colors_to_lab(colors))
    nearest = distances.amin(1, keepdim=True)
    votes = ((nearest - distances) / 20).softmax(1) * (0.2 + torch.exp(-nearest / 200))
    reach = max(1.0, image[0, 0].numel() ** 0.5 / 512)
    votes = soften(votes, reach) + votes * torch.exp(-nearest / 4)
    # Across an edge the leader's margin grows by about 0.8 / reach for each pixel.
    margin = votes / votes.amax(1, keepdim=True) - 1
    weights = (margin + 0.5 * softness / reach + 1e-6).clamp(min=0)
    return torch.einsum("bkhw,kc->bchw", weights / weights.sum(1, keepdim=True), colors)
