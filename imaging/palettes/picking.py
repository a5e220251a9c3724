"""A few colours: taking them from a picture, and showing them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..color import colors_to_lab
from ..reference import Reference
from .transport import pixels_at, sample_places

SAMPLES = 2**14
MOST_CLUSTERS = 24
LEAST_SHARE = 0.002  # a rarer colour is most likely a flaw of JPEG
SAME = 2.5  # CIELAB distance. JPEG moves a flat colour by about this much
SWATCH_SIZE = (64, 512)


def without_black_ground(reference: Reference) -> Reference | None:
    """`reference` less its pure black, if that is a ground. Load Image gives a transparent ground as such a black.

    A ground fills two corners or more, even around a logo that is cropped tight. A black rectangle is rather a swatch.
    """
    black = reference.image.amax(1, keepdim=True) == 0
    corners = black[..., [0, 0, -1, -1], [0, -1, 0, -1]].sum((1, 2))
    is_rectangle = (black == (black.any(2, keepdim=True) & black.any(3, keepdim=True))).flatten(1).all(1)
    grounded = (corners >= 2) & ~is_rectangle
    return reference._replace(keep=reference.keep * ~(black & grounded.view(-1, 1, 1, 1))) if grounded.any() else None


def _unmixed_pixels(image: Tensor, keep: Tensor, count: int) -> Tensor:
    """Up to `count` pixels (N, 3) of one picture. Those that lie between their two neighbours in colour blend an edge."""
    height, width = image.shape[2:]
    places = sample_places(keep, count)

    pixels = pixels_at(image, places)

    def beside(down: int, right: int) -> Tensor:
        others = (places // width + down).clamp(0, height - 1) * width + (places % width + right).clamp(0, width - 1)
        return torch.where(pixels_at(keep, others) > 0, pixels_at(image, others), pixels)

    between = [((pixels - beside(-y, -x)) * (beside(y, x) - pixels)).sum(1) for y, x in ((0, 2), (2, 0))]
    blending = torch.maximum(*between)
    return pixels[blending <= max(0.05**2, float(blending.median()))]


def _clusters(lab: Tensor) -> Tensor:
    """Each point's cluster (N,), by k-means. Each new centre starts at the point that is served worst, so accents get one."""
    centres = lab.mean(0, keepdim=True)
    while True:
        for _ in range(4):
            distances, labels = torch.cdist(lab, centres).min(1)
            members = F.one_hot(labels, len(centres)).T.to(lab)
            centres = members @ lab / members.sum(1, keepdim=True).clamp(min=1)
        # Not the very worst, which may be a stray pixel.
        farthest = distances.topk(1 + int(LEAST_SHARE * len(lab) / 2))
        if len(centres) == MOST_CLUSTERS or farthest.values[-1] < SAME / 2:
            return labels
        centres = torch.cat([centres, lab[farthest.indices[-1:]]])


def main_colors(reference: Reference) -> tuple[Tensor, Tensor]:
    """Colours (K, 3) and their shares (K,), largest first. Each is a pixel of the reference, never an average.

    A cluster counts if it stands clear of the larger ones, for its spread. So a flat graphic gives every colour, however
    close, and a photograph's gradients give few.
    """
    pictures = reference.each()
    pixels = torch.cat([_unmixed_pixels(image, keep, SAMPLES // len(pictures)) for image, keep in pictures])
    # Sorted, so that the order of a batch cannot matter.
    pixels = pixels[(pixels.double() @ torch.tensor([1.0, 2**-8, 2**-16], dtype=torch.float64)).argsort()]
    lab = colors_to_lab(pixels)
    labels = _clusters(lab)
    sizes = labels.bincount()
    taken: list[int] = []
    for label in sizes.argsort(descending=True, stable=True)[: int((sizes >= LEAST_SHARE * len(pixels)).sum())]:
        members = (labels == label).nonzero()[:, 0]
        # The median is a logo's exact colour, where the mean would be tinted by its edges.
        spreads = (lab[members] - lab[members].median(0).values).norm(dim=1)
        typical = int(members[spreads.argmin()])
        # The rarer it is beside another, the likelier it is that one's fringe.
        clearance = SAME * (sizes[labels[taken]] / sizes[label]) ** 0.25 + 4 * spreads.median()
        if ((lab[taken] - lab[typical]).norm(dim=1) > clearance).all():
            taken.append(typical)
    counts, order = torch.cdist(lab, lab[taken]).argmin(1).bincount().sort(descending=True, stable=True)
    return pixels[taken][order], counts / counts.sum()


def swatch(colors: Tensor, shares: Tensor) -> Tensor:
    """A bar (1, 3, H, W) in which each colour is as wide as its share."""
    height, width = SWATCH_SIZE
    columns = torch.searchsorted(shares.cumsum(0), (torch.arange(width) + 0.5) / width).clamp(max=len(colors) - 1)
    return colors[columns].T[None, :, None].expand(-1, -1, height, -1)
