"""Repaints: decode the clean prediction, paint it, encode it, and let the model draw on. The finish does so to the result."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..energies.term import Repaint, Term
from ..imaging.precision import autograd
from ..paint.painter import Job, Monitor, paint_all
from .budget import share_out
from .history import FULL_DENOISE
from .levels import Schedule
from .objective import Codec, Figures, Objective, Seen

# In its usual cells, what an autoencoder loses is within this many times the median.
MOST_LOST = 4.0
# The RMS change of a picture from which the cells that exceed that are cut back in full.
SMALL_CHANGE = 0.02


class Due(NamedTuple):
    progress: float
    repaint: Repaint


def to_latent(painted: Tensor, decoded: Tensor, latent: Tensor, codec: Codec) -> Tensor:
    """encode(painted) + what the autoencoder lost, latent - encode(decoded), so that the picture keeps its detail.

    Stable Diffusion's VAE writes a few cells of very high norm, whose places move with the picture. Subtracted where the painted
    picture has none, such a cell decodes to a bright spot. So what was lost is bounded, cell by cell.
    """
    lost = latent - codec.encode(decoded)
    norm = lost.norm(dim=1, keepdim=True).clamp(min=1e-12)
    bounded = lost * (MOST_LOST * norm.median() / norm).clamp(max=1) ** 2
    change = (painted - decoded).square().mean().sqrt()
    return codec.encode(painted) + lost.lerp(bounded, (change / SMALL_CHANGE).clamp(max=1))


def _work(term: Term, schedule: Schedule) -> dict[int, list[Due]]:
    """The term's repaints in each step. Step number `schedule.steps` is the finished latent."""
    start, end = term.window
    due = [Due(end - (1 - repaint.place) * (end - start), repaint) for repaint in term.repaints]
    work = share_out([(each.progress, each) for each in due if each.progress < 1], term.window, schedule)
    if due[-1].progress < 1 or not schedule.finishes:
        return work
    # The finish does all that a repaint would which the model never sees.
    seen = {number: each for number, each in work.items() if term.tuning.redraws or schedule.denoises_after(number)}
    return seen | {schedule.steps: due[-1:]}


def _amount(term: Term, repaint: Repaint, denoise: float) -> float:
    """A light second pass takes less, as it should not change much more than its sampler does.

    Repaints compound, so below weight 1 the earlier ones are thinned. Half the weight then goes about half as far.
    """
    weight = term.weight * (1.0 if term.tuning.preserves else min(1.0, denoise / FULL_DENOISE))
    earlier = sum(each.amount for each in term.repaints[:-1]) if repaint.place < 1 else 0
    return weight * repaint.amount / (1 + max(0.0, 1 - weight) * earlier)


class Repaints:
    """The repaints of the `chosen` terms in one run. `work[k][step]` lists those that term k makes in that step."""

    def __init__(self, objective: Objective, chosen: Sequence[int], schedule: Schedule) -> None:
        self.objective = objective
        self.work = {k: _work(objective.terms[k], schedule) for k in chosen}
        self._unpainted: dict[int, Tensor] = {}

    def __call__(self, latent: Tensor, number: int, active: Sequence[int]) -> tuple[Tensor, Seen]:
        """The clean prediction after the repaints of step `number`, and the figures of the prediction before them."""
        attempt, due = self.objective.runtime.attempt, {k: self.work[k][number] for k in active}
        rows = [attempt(partial(self._repaint, row, latent[row, None], due)) for row in range(len(latent))]
        changes, energies, dropped = (torch.cat(parts) for parts in zip(*rows, strict=True))
        norm = changes.flatten(1).norm(dim=1, keepdim=True).expand_as(energies)
        return latent + changes, [(active, Figures(energies, energies.isnan(), dropped | ~norm.isfinite(), norm, norm))]

    def _first_picture(self, row: int, latent: Tensor, decoded: Tensor) -> Tensor:
        """The run's first prediction that was painted on. An earlier sampler of a split run may have made it."""
        if row not in self._unpainted:
            first = self.objective.history.first_predictions.setdefault(row, latent)
            self._unpainted[row] = decoded if first is latent else self.objective.codec.decode(first.to(latent)).clamp(0, 1)
        return self._unpainted[row]

    def _repaint(self, row: int, latent: Tensor, due: dict[int, list[Due]]) -> tuple[Tensor, Tensor, Tensor]:
        """The change of one picture's latent, and each term's energy before it and whether it dropped an update, both (1, K)."""
        objective = self.objective
        with autograd(False):
            latent = latent.clone()
            decoded = objective.codec.decode(latent).clamp(0, 1)
            energies, unpainted = objective.energies(row, decoded, list(due)), self._first_picture(row, latent, decoded)
            dropped = {k: decoded.new_zeros((), dtype=torch.bool) for k in due}
            monitors = {
                k: Monitor(objective.runtime.progress, flag.logical_or_, partial(objective.warn, k))
                for k, flag in dropped.items()
            }
            acting = {k: [each.repaint for each in due[k]] for k in due if objective.acts[row][k]}
            change = torch.zeros_like(latent)
            if acting:
                # An encoder sees far, so its change is confined to the masks again.
                inside = torch.stack([objective.regions[row, k] for k in acting]).sum(0) > 0
                change = torch.where(inside, self._painted(row, latent, decoded, unpainted, acting, monitors) - latent, 0)
            return change, energies[None], torch.stack(list(dropped.values()))[None]

    def _painted(
        self,
        row: int,
        latent: Tensor,
        decoded: Tensor,
        unpainted: Tensor,
        repaints: dict[int, list[Repaint]],
        monitors: dict[int, Monitor],
    ) -> Tensor:
        """`latent` after each term's `repaints`. They share one decode and one encode."""
        objective, painted = self.objective, decoded
        # Counted from the end, so that every term's last repaint falls in the same turn.
        for turn in range(-max(map(len, repaints.values())), 0):
            jobs = []
            for k in (k for k, each in repaints.items() if -turn <= len(each)):
                term, canvas, repaint = objective.terms[k], objective.canvases[row][k], repaints[k][turn]
                painter = repaint.bind(canvas, unpainted, monitors[k])
                # A soft noise mask scales the kick, so here it only says what can change at all.
                mask = objective.masks[row][k] * (canvas.mask > 0)
                jobs.append(Job(painter, mask, _amount(term, repaint, objective.history.denoise), term.tuning.rank))
            painted = paint_all(painted, jobs)
        if painted is decoded:
            return latent
        latent = to_latent(painted, decoded, latent, objective.codec)
        if any(each[-1].refined for each in repaints.values()):
            latent = to_latent(painted, objective.codec.decode(latent).clamp(0, 1), latent, objective.codec)
        return latent
