"""Corrections: terms say which picture they want, and the latent moves by encode(wanted) - encode(decoded).

The difference cancels most of what the autoencoder loses, and needs no backward pass through it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, groupby

import numpy as np
import torch
from torch import Tensor

from ..energies.energy import Corrector, Descent, Dose, Wanted
from ..energies.term import Term
from . import descent
from .budget import share_out
from .levels import Schedule
from .objective import Codec, Figures, Objective, autograd

# With a tiny decoder, this share of the updates is made on the latent, last. They put back the strokes that encoding loses, but
# each costs twice as much as one on the pixels, and far more in a large picture.
ON_LATENT = 0.3


class Draft:
    """One picture under correction. It is encoded only when its latent is asked for."""

    def __init__(self, latent: Tensor, codec: Codec) -> None:
        self._codec = codec
        self._start_from(latent)

    def _start_from(self, latent: Tensor) -> None:
        self._latent, self._decoded = latent, self._codec.decode(latent).clamp(0, 1)
        self.image = self._decoded

    def latent(self) -> Tensor:
        if self.image is self._decoded:
            return self._latent
        return self._latent + self._codec.encode(self.image) - self._codec.encode(self._decoded)

    def refine(self) -> None:
        """Moves the latent now, so that `latent` moves it a second time, by what the first move fell short."""
        wanted = self.image
        self._start_from(self.latent())
        self.image = wanted

    def descend(self, stages: Sequence[Descent], freedom: Tensor, tick: Callable[[], None]) -> Tensor:
        """Gives whether an update was dropped."""
        *early, last = stages
        on_latent = min(last.updates, round(ON_LATENT * sum(stage.updates for stage in stages))) if self._codec.tiny else 0
        dropped = []
        for stage in (*early, last._replace(updates=last.updates - on_latent)):
            if stage.updates:
                self.image, broken = descent.on_pixels(self.image, stage, freedom, tick)
                dropped.append(broken)
        if on_latent:
            decode = self._codec.differentiable_decode
            latent, broken = descent.on_latent(self.latent(), decode, last._replace(updates=on_latent), freedom, tick)
            self._start_from(latent)
            dropped.append(broken)
        return torch.stack(dropped).any()


def _together(descents: Sequence[Descent], weights: Sequence[float], inner_steps: int) -> Descent:
    """One descent on the weighted sum of the losses, so that two styles mix instead of painting over each other."""
    return Descent(
        lambda view: torch.stack([weight * each.loss(view) for each, weight in zip(descents, weights, strict=True)]).sum(0),
        descents[0].size,
        inner_steps * max(each.updates for each in descents),
        max(each.rate for each in descents) / inner_steps**0.5,
    )


def _due(term: Term) -> list[tuple[float, int]]:
    """The progress at which each correction is due, with its number. A single one comes at the window's end."""
    due = np.linspace(term.window.end, term.window.start, term.tuning.corrections)[::-1].tolist()
    return [(progress, number) for number, progress in enumerate(due) if progress < term.tuning.before]


class Corrections:
    """The corrections of the `chosen` terms in one run. `work[k][step]` lists the corrections that term k makes in that step."""

    def __init__(self, objective: Objective, chosen: Sequence[int], schedule: Schedule, inner_steps: int) -> None:
        self.objective, self._schedule, self._inner_steps = objective, schedule, inner_steps
        terms = objective.terms
        self.work = {k: share_out(_due(terms[k]), terms[k].window, schedule, on_result=True) for k in chosen}
        with autograd(False):
            self._correctors: list[dict[int, Corrector]] = [
                {k: correct(canvases[k]) for k in chosen if (correct := terms[k].energy.correct) and masks[k].any()}
                for canvases, masks in zip(objective.canvases, objective.masks, strict=True)
            ]

    def __call__(self, latent: Tensor, number: int, active: Sequence[int]) -> tuple[Tensor, list[tuple[Sequence[int], Figures]]]:
        """The clean prediction after the corrections of step `number`, and the figures before and after them."""
        seen: list[tuple[Sequence[int], Figures]] = []
        # Counted down, so that every term's last correction falls in the same turn.
        for left in reversed(range(max(len(self.work[k][number]) for k in active))):
            terms, final = self.objective.terms, left == 0 and not self._schedule.denoises_after(number)
            doses = {
                k: Dose(terms[k].weight, terms[k].tuning.corrections, final) for k in active if left < len(self.work[k][number])
            }
            latent, figures = self._turn(latent, doses)
            seen += [(list(doses), each) for each in figures]
        return latent, seen

    def _turn(self, latent: Tensor, doses: dict[int, Dose]) -> tuple[Tensor, Sequence[Figures]]:
        rows = [
            self.objective.runtime.attempt(partial(self._correct, row, latent[row, None], doses)) for row in range(len(latent))
        ]
        changes, before, after, dropped = (torch.cat(parts) for parts in zip(*rows, strict=True))
        norm, never = changes.flatten(1).norm(dim=1, keepdim=True).expand_as(before), torch.zeros_like(dropped)
        figures = Figures(before, never, dropped | ~norm.isfinite(), norm, norm), Figures(after, never, never, norm, norm)
        return latent + changes, figures

    def _correct(self, row: int, latent: Tensor, doses: dict[int, Dose]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        objective, correctors, active = self.objective, self._correctors[row], list(doses)
        ranks = {k: objective.terms[k].tuning.rank for k in active if k in correctors}
        with autograd(False):
            dropped = torch.zeros(1, len(objective.terms), dtype=torch.bool, device=objective.device)
            draft = Draft(latent.clone(), objective.codec)
            before = objective.energies(row, draft.image, active)
            for _, group in groupby(sorted(ranks, key=ranks.__getitem__), ranks.__getitem__):
                wanted = {k: correctors[k](draft.image, doses[k]) for k in group}
                dropped[0, list(wanted)] = self._apply(wanted, draft, row)
            if ranks and doses[active[0]].final and not any(each.descents for each in wanted.values()):
                draft.refine()
            # An encoder sees far, so its change is confined to the masks again.
            change = torch.where(objective.regions[row, list(ranks)].sum(0) > 0, draft.latent() - latent, 0)
            return change, before[None], objective.energies(row, draft.image, active)[None], dropped[:, active]

    def _apply(self, wanted: dict[int, Wanted], draft: Draft, row: int) -> Tensor:
        """Blends what the terms of one rank want, each in its mask. Gives whether an update was dropped."""
        masks, weights = self.objective.masks[row], {k: self.objective.terms[k].weight for k in wanted}
        cover = torch.stack([masks[k] for k in wanted]).sum(0).clamp(max=1)
        total = torch.stack([weights[k] * masks[k] for k in wanted]).sum(0).clamp(min=1e-12)
        blend = {k: cover * weights[k] * masks[k] / total for k in wanted}
        draft.image = draft.image + torch.stack([blend[k] * (wanted[k].image - draft.image) for k in wanted]).sum(0)
        if not (descending := [k for k in wanted if wanted[k].descents]):
            return cover.new_zeros((), dtype=torch.bool)
        shares = [weights[k] / max(weights[k] for k in descending) for k in descending]
        stages = [
            _together(stage, shares, self._inner_steps) for stage in zip(*(wanted[k].descents for k in descending), strict=True)
        ]
        done, updates = count(1), sum(stage.updates for stage in stages)
        freedom = torch.stack([blend[k] * wanted[k].freedom for k in descending]).sum(0)
        return draft.descend(stages, freedom, lambda: self.objective.runtime.progress(next(done), updates))
