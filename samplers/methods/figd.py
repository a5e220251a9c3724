"""The default rule. All is measured at the clean prediction, as in FIGD; a term then nudges it or corrects it."""

from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

from torch import Tensor

from ...energies.term import Term
from ..budget import leap_warning
from ..correction import Corrections
from ..guide import Move
from ..levels import Estimate, Schedule, Step
from ..nudge import Nudges
from ..objective import Objective
from ..options import Options


def corrects(term: Term) -> bool:
    """There is no one picture that is far from a reference, so pushing away is always a nudge."""
    return term.energy.correct is not None and term.weight > 0


class Figd:
    differentiates_model: ClassVar[bool] = False

    def __init__(self, objective: Objective, schedule: Schedule, options: Options, seed: int) -> None:
        terms = objective.terms
        nudges = Nudges(objective, [k for k, term in enumerate(terms) if not corrects(term)], schedule, options.inner_steps)
        corrections = Corrections(objective, [k for k, term in enumerate(terms) if corrects(term)], schedule, options.inner_steps)
        self._ways = nudges, corrections
        self.steps: Sequence[Collection[int]] = [
            (corrections if corrects(term) else nudges).work[k] for k, term in enumerate(terms)
        ]
        self.warnings: Sequence[str] = [
            warning for term, steps in zip(terms, self.steps, strict=True) for warning in leap_warning(term, steps, schedule)
        ]

    @staticmethod
    def needs_gradient(term: Term) -> bool:
        return not corrects(term)

    def __call__(self, denoiser: Callable[[Tensor], Estimate], x: Tensor, step: Step, active: Sequence[int]) -> Move:
        latent = denoised = denoiser(x).denoised
        seen = []
        for way in self._ways:
            if own := [k for k in active if k in way.work]:
                latent, found = way(latent, step.number, own)
                seen += found
        return Move(denoised, latent - denoised, seen)
