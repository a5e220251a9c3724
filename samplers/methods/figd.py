"""The default rule. All is measured at the clean prediction, as in FIGD; a term then nudges it, repaints it, or both."""

from collections.abc import Collection, Sequence
from typing import ClassVar

from torch import Tensor

from ...energies.term import Term
from ..budget import leap_warning
from ..guide import Model, Move
from ..levels import Schedule, Step, ratio_at
from ..nudge import Nudges
from ..objective import Objective
from ..options import Options
from ..repaint import Repaints


class Figd:
    differentiates_model: ClassVar[bool] = False

    def __init__(self, objective: Objective, schedule: Schedule, options: Options, seed: int) -> None:
        self._terms, self._schedule = objective.terms, schedule
        painted = [k for k, term in enumerate(self._terms) if term.repaints and term.weight > 0]
        nudged = [k for k, term in enumerate(self._terms) if self.needs_gradient(term)]
        self._repaints = Repaints(objective, painted, schedule)
        self._nudges = Nudges(objective, nudged, schedule, options.inner_steps)
        self.steps: Sequence[Collection[int]] = [
            {*self._repaints.work.get(k, ()), *self._nudges.work.get(k, ())} for k in range(len(self._terms))
        ]
        self.warnings: Sequence[str] = [
            warning
            for k, term in enumerate(self._terms)
            for warning in leap_warning(term, [n for n in self.steps[k] if self._redraw_at(k, n) is None], schedule)
        ]

    @staticmethod
    def needs_gradient(term: Term) -> bool:
        """There is no one picture that is far from a reference, so pushing away is always a nudge."""
        return term.tuning.nudges or term.weight < 0

    def _redraw_at(self, k: int, number: int) -> float | None:
        """The progress of term k's last repaint in a step, if the model must be asked again to draw on from it."""
        due = self._repaints.work.get(k, {}).get(number)
        if not due or number == self._schedule.steps or self._schedule.denoises_after(number):
            return None
        return due[-1].progress if self._terms[k].tuning.redraws else None

    def __call__(self, denoiser: Model, x: Tensor, step: Step, active: Sequence[int]) -> Move:
        latent = denoised = denoiser(x).denoised
        seen = []
        for way in (self._repaints, self._nudges):
            if own := [k for k in active if step.number in way.work.get(k, ())]:
                latent, found = way(latent, step.number, own)
                seen += found
        if redraws := [progress for k in active if (progress := self._redraw_at(k, step.number)) is not None]:
            latent = self._redrawn(denoiser, x, denoised, latent, step.number, max(redraws))
        return Move(denoised, latent - denoised, seen)

    def _redrawn(self, denoiser: Model, x: Tensor, denoised: Tensor, painted: Tensor, number: int, progress: float) -> Tensor:
        """A run of few steps leaps to the clean picture. An Euler step to `progress` lets the model draw on from `painted`."""
        noise, sigma = self._schedule.noise, self._schedule.sigmas[number]
        ratio = min(ratio_at(progress), noise.ratio(sigma))
        lower = noise.sigma(ratio)
        state = noise.alpha(lower) * painted + lower / sigma * (x - noise.alpha(sigma) * denoised)
        return denoiser(state, ratio).denoised
