"""Finding the homography between two pictures of one scene, to a fraction of a pixel.

This is coarse-to-fine Lucas-Kanade, with the mean gradient of both pictures (ESM: Benhimane and Malis, 2004). It compares
locally normalised detail, so brightness does not matter, and gives little weight to places that disagree, so things may move.
OpenCV has the like, but its several wheels overwrite each other, and so would break other packs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .pyramid import local_mean, reduce, shrink, size_of, smooth, thumbnail
from .warp import IDENTITY, centres, displacement, project

# Degrees of freedom: shift, scale and turn; also aspect and shear; also perspective.
SIMILARITY, AFFINE, PERSPECTIVE = 4, 6, 8
GENERATORS = torch.tensor(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    ]
).float()

COARSEST_SIDE = 20  # pixels; a level with fewer has too little to fit
LEAST_SIDE = 2 * COARSEST_SIDE
MOST_POINTS = 2**14  # on a level; plenty for eight parameters
MOST_ITERATIONS = 20
CONVERGED = 0.01  # pixels of the level
NOISE = 1 / 255  # detail that is fainter than this is not amplified
LEAST_MATCH = 0.2  # unrelated photographs reach about 0.1, and the two ends of a deep focus stack 0.25
LEAST_CRISPNESS = 0.04  # so that a soft picture still counts where the crisp parts do not match
# Clouds may drift over a landscape that stays put, so spoiling a match is this much worse than missing one.
# That does not hold in a stack, where any move spoils the chance matches of defocus.
CAUTION = 5
CHANCE_GAIN = 0.03  # a fit can raise the match of frames from a tripod by this much


class Alignment(NamedTuple):
    homography: Tensor  # warps the moving picture onto the fixed one
    evidence: float  # that it had moved at all; grows with the distance, and is about 1 for the least move that is certain
    match: float  # how much of the detail then agrees, from 0 to 1


def has_detail(luma: Tensor) -> bool:
    """Whether there is enough in `luma` to align it by, once its noise is averaged away."""
    small = thumbnail(luma, 128**2)
    return bool((small - local_mean(small, 1)).square().mean() > NOISE**2)


def features(luma: Tensor) -> Tensor:
    """(1, 3, H, W): band-passed detail over its local RMS, and its slopes per pixel along x and y."""
    band = smooth(luma) - local_mean(luma, 1)
    detail = band * (local_mean(band.square(), 2) + NOISE**2).rsqrt()
    return torch.cat([detail, *torch.gradient(detail, dim=(3, 2))], 1)


def mismatch(first: Tensor, second: Tensor, inside: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """For features (1, 3, H, W): 1 - their local correlation, and how much detail both show. Each is (H, W)."""
    sums = torch.stack([(first - second).square().sum(1), (first.square() + second.square()).sum(1)], 1)
    error, energy = smooth(sums * inside, 4)[0]
    return error / (energy + 1e-6), energy * inside


def _crispness(luma: Tensor) -> Tensor:
    """A small map that is 1 amid crisp detail, and near 0 on clouds and on lone specks of dust."""
    energy = local_mean(reduce((luma - smooth(luma)).abs(), 2), 1) ** 2
    return (energy / (energy.quantile(0.95) + 1e-12)).clamp(LEAST_CRISPNESS, 1)


class _Level:
    """One level of both pyramids, compared at the steepest pixel of each cell of a grid on the fixed picture."""

    def __init__(self, fixed: Tensor, moving: Tensor, crispness: Tensor) -> None:
        self.size = height, width = size_of(fixed)
        dense, self.moving = features(fixed), features(moving)
        cell = math.ceil(math.sqrt(height * width / MOST_POINTS))
        steepness = dense[:, 1].square() + dense[:, 2].square()
        picked = F.max_pool2d(steepness, cell, ceil_mode=True, return_indices=True)[1][0]
        self.x, self.y = centres(width)[picked % width], centres(height)[picked // width]
        self.fixed_detail, self.fixed = dense[0, 0], dense[0].flatten(1)[:, picked]
        self.weight = shrink(crispness, self.size).flatten()[picked]

    def compare(self, homography: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At each point: the moving picture's features, 1 - the local correlation, and how much detail both show there."""
        places = project(homography, self.x, self.y)
        moving = F.grid_sample(self.moving, places[None], padding_mode="border", align_corners=False)[0]
        # The filters see the repeated edge in the outermost pixels.
        limit = 1 - 4 / torch.tensor(self.size[::-1])
        inside = (torch.maximum(places.abs(), torch.stack([self.x, self.y], -1).abs()) < limit).all(-1)
        return moving, *mismatch(self.fixed[None], moving[None], inside)

    def agreement(self, homography: Tensor) -> Tensor:
        """Each point's part of the detail that agrees. The sum is from 0 to 1."""
        _, mismatch, energy = self.compare(homography)
        # What leaves the picture counts as unmatched, or a small overlap could win by chance.
        total = torch.maximum((energy * self.weight).sum(), (self.fixed.square() * self.weight).sum())
        return (1 - mismatch).clamp(min=0) ** 3 * energy * self.weight / (total + 1e-9)

    def match(self, homography: Tensor) -> float:
        return float(self.agreement(homography).sum())

    def gain(self, homography: Tensor, caution: float = 1) -> float:
        """The match that a move wins, less `caution` times the match that it spoils."""
        change = self.agreement(homography) - self.agreement(IDENTITY)
        return float(torch.where(change < 0, caution * change, change).sum())

    def refine(self, homography: Tensor, freedom: int) -> Tensor:
        """Gauss-Newton steps H <- H exp(sum_k d_k G_k), reweighted against the places that disagree."""
        height, width = self.size
        to_pixels = torch.tensor([width, height, max(self.size)]) / 2
        generators = GENERATORS[:freedom] * to_pixels / to_pixels[:, None]
        flow = torch.einsum("kij,jhw->kihw", generators, torch.stack([self.x, self.y, torch.ones_like(self.x)]))
        flow_x, flow_y = (flow[:, 0] - self.x * flow[:, 2]) * width / 2, (flow[:, 1] - self.y * flow[:, 2]) * height / 2
        for _ in range(MOST_ITERATIONS):
            moving, mismatch, energy = self.compare(homography)
            slope = (moving + self.fixed) / 2
            jacobian = (slope[1] * flow_x + slope[2] * flow_y).flatten(1).double()
            # The offset bounds the weight of a perfect match.
            weighted = jacobian * ((energy > 0) * self.weight / (mismatch + 0.05) ** 2).flatten()
            hessian = weighted @ jacobian.T
            # Levenberg damping, as stripes leave a direction open.
            hessian += (1e-4 * hessian.trace() + 1e-9) * torch.eye(freedom)
            change = torch.linalg.solve(hessian, weighted @ (self.fixed[0] - moving[0]).flatten().double())
            step = torch.matrix_exp(torch.einsum("k,kij->ij", change.float(), generators))
            homography = homography @ step
            if displacement(step, self.size) < CONVERGED:
                break
        return homography

    def best_shift(self) -> Tensor:
        """The shift at the peak of the cross-correlation."""
        spectrum = torch.fft.rfft2(self.moving[0, 0]) * torch.fft.rfft2(self.fixed_detail).conj()
        row, column = divmod(int(torch.fft.irfft2(spectrum, self.size).argmax()), self.size[1])
        x, y = (2 * ((peak / side + 0.5) % 1 - 0.5) for peak, side in ((column, self.size[1]), (row, self.size[0])))
        return IDENTITY + x * GENERATORS[0] + y * GENERATORS[1]


def _search(levels: Sequence[_Level], starts: Sequence[Tensor]) -> Tensor:
    """The best similarity that is reached from `starts`, from no move, or from the best shift."""
    first, second, judge = (levels[min(index, len(levels) - 1)] for index in range(3))
    guesses = [IDENTITY, second.best_shift(), *starts]
    # The coarsest level sees farthest, but misleads where a large thing has moved or all detail is fine.
    guesses += [first.refine(guess, SIMILARITY) for guess in guesses]
    return max((second.refine(guess, SIMILARITY) for guess in guesses), key=judge.match)


def _levels(fixed: Tensor, moving: Tensor, crispness: Tensor) -> list[_Level]:
    """From the coarsest."""
    if min(size_of(fixed)) < COARSEST_SIDE:
        return []
    return [*_levels(reduce(fixed), reduce(moving), crispness), _Level(fixed, moving, crispness)]


def register(
    fixed: Tensor, moving: Tensor, freedom: int, starts: Sequence[Tensor] = (), refocused: bool = False
) -> Alignment | None:
    """Aligns two lumas (1, 1, H, W) with sides of LEAST_SIDE or more. None if they do not show the same thing."""
    crispness = _crispness(fixed)
    levels = _levels(fixed, moving, crispness)
    homography, best, gains = _search(levels, starts), 0.0, [0.0]
    for level in levels[1:]:
        refined = level.refine(homography, freedom)
        match = level.match(refined)
        # Frames of unlike focus share no fine detail, and a fit to it would wander.
        if match < best / 3:
            break
        homography, best = refined, max(best, match)
        gains.append(level.gain(refined, 1 if refocused else CAUTION))
    if refocused:
        # A lens blurs light. In pixel values a bright thing seems to grow as it leaves focus, and in light it does not.
        gains += [min(0, level.gain(homography)) for level in _levels(reduce(fixed**2.2), reduce(moving**2.2), crispness)[1:]]
    # A true move does no harm at any scale, so the worst counts against the best.
    gain = max(0.0, max(gains) + min(gains))
    return Alignment(homography, math.sqrt(gain / CHANCE_GAIN), best) if best >= LEAST_MATCH else None
