"""What a painter is, and how several work on one picture."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

Painter = Callable[[Tensor, Tensor, float], Tensor]
"""(image, mask, amount) -> image. The image is (1, 3, H, W) in 0..1, and changes only in the mask (1, 1, H, W).

An amount of 1 does the whole job, and 0.5 goes half as far. What more than 1 adds is up to the painter.
"""


class Monitor(NamedTuple):
    """What a slow painter tells its caller."""

    progress: Callable[[int, int], None] = lambda done, total: None  # it may raise, to cancel
    # Whether an update was dropped because it was not finite. It is a tensor, so that nothing waits for the GPU.
    dropped: Callable[[Tensor], object] = lambda flag: None
    warn: Callable[[str], None] = lambda warning: None  # for the user

    def part(self, before: int, total: int) -> "Monitor":
        """For work that comes after `before` of `total` updates."""
        return self._replace(progress=lambda done, _: self.progress(before + done, total))


class Job(NamedTuple):
    painter: Painter
    mask: Tensor
    amount: float
    rank: int = 0


def blend(image: Tensor, painted: Tensor, mask: Tensor, amount: float) -> Tensor:
    """`image`, taken `amount` of the way to `painted` inside `mask`, but never past it."""
    return image.lerp(painted, mask * min(amount, 1.0))


def _mixed(image: Tensor, jobs: Sequence[Job]) -> Tensor:
    """Where masks overlap, the painters' changes are averaged, weighted by mask and amount."""
    cover = torch.stack([job.mask for job in jobs]).sum(0).clamp(max=1)
    total = torch.stack([job.amount * job.mask for job in jobs]).sum(0).clamp(min=1e-12)
    changes = (job.amount * cover / total * (job.painter(image, job.mask, job.amount) - image) for job in jobs)
    return sum(changes, image).clamp(0, 1)


def paint_all(image: Tensor, jobs: Sequence[Job]) -> Tensor:
    """Jobs of one rank mix, whatever their order. Those of a higher rank then paint over the result."""
    for _, group in groupby(sorted(jobs, key=attrgetter("rank")), attrgetter("rank")):
        first, *others = group
        image = _mixed(image, [first, *others]) if others else first.painter(image, first.mask, first.amount)
    return image
