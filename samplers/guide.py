"""Guidance for any sampler: a denoiser in, a denoiser out.

The paper kicks the state after each step. A sampler keeps its state to itself, and multistep solvers would extrapolate
a change to the denoiser's output. So the kicks add up in an offset c, and the sampler works in a reference frame that moves
with it: the true state is the sampler's plus alpha * c.
"""

from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from ..energies.term import Term
from .levels import Denoiser, Estimate, Schedule, Step, per_row
from .objective import Figures, Objective, Seen
from .options import Options
from .readback import Readback


class Move(NamedTuple):
    denoised: Tensor
    kick: Tensor  # to the next state, in units of the clean latent
    seen: Seen


class Model(Protocol):
    """The denoiser during one step. It is asked about that step's noise level, unless a `ratio` is given."""

    def __call__(self, x: Tensor, ratio: float | None = None) -> Estimate: ...


class Method(Protocol):
    """A rule for the kicks of one run."""

    differentiates_model: ClassVar[bool]
    # For each term, the steps in which it acts. Step number `schedule.steps` is the finished latent.
    steps: Sequence[Collection[int]]
    warnings: Sequence[str]

    def __init__(self, objective: Objective, schedule: Schedule, options: Options, seed: int) -> None: ...

    @staticmethod
    def needs_gradient(term: Term) -> bool:
        """Whether it takes the term's gradient through the decoder, even if that is the whole VAE."""

    def __call__(self, denoiser: Model, x: Tensor, step: Step, active: Sequence[int]) -> Move: ...


class Inpainting(NamedTuple):
    """The sampler shows the model m * x + (1 - m) * noisy original, and takes m * denoised + (1 - m) * original from it."""

    original: Tensor
    mask: Tensor
    mask_at: Callable[[Tensor], Tensor]  # m at a sigma. Differential Diffusion makes it grow during the run


class Record(NamedTuple):
    step: int
    terms: Sequence[int]
    readback: Readback  # of all its step's figures
    columns: slice  # its own, among those

    @property
    def figures(self) -> Figures:
        energy, absent, broken, *norms = self.readback.tensor()[..., self.columns]
        return Figures(energy, absent.bool(), broken.bool(), *norms)


class Guide:
    """The state of one guided run. Call it in place of the denoiser, and pass the sampler's result through `finish`."""

    def __init__(self, method: Method, schedule: Schedule, inpainting: Inpainting | None = None) -> None:
        self.method, self.schedule, self._inpainting = method, schedule, inpainting
        self._offset = torch.zeros(())
        self._upcoming = range(schedule.steps)
        self._records: list[Record] = []

    @property
    def offset(self) -> Tensor:
        return self._offset

    @property
    def records(self) -> Sequence[Record]:
        return self._records

    def rewind(self, steps: range) -> None:
        """The sampler is about to take `steps`, perhaps not for the first time."""
        self._upcoming = steps

    def __call__(self, denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Tensor:
        """The clean prediction, in the sampler's frame. The first call to reach a step kicks; further calls do not."""
        shift = per_row(self.schedule.noise.alpha(sigma), x) * self._offset
        if self._inpainting is None:
            offset = self._offset
            return self._predict(denoiser, x + shift, sigma, 1.0) - offset

        original, mask = self._inpainting.original, self._inpainting.mask_at(sigma)
        offset = self._offset = self._offset * (mask > 0)

        def blended(x: Tensor, sigma: Tensor) -> Estimate:
            estimate = denoiser(x, sigma)
            return estimate._replace(denoised=torch.lerp(original, estimate.denoised, mask))

        denoised = self._predict(blended, x + mask * shift, sigma, mask.minimum(self._inpainting.mask))
        # The sampler will blend this with the original, and must then be left with denoised - offset.
        return original + (denoised - offset - original) / mask.clamp(min=1e-6)

    def finish(self, samples: Tensor) -> Tensor:
        """The sampler's result in the true frame, after any work that is done on the finished latent."""
        if self._records:
            samples = samples + self._offset
        if not (active := self._active(self.schedule.steps)):
            return samples
        move = self.method(lambda x, ratio=None: Estimate(x), samples, Step(0, 0, self.schedule.steps), active)
        return samples + self._accept(move, self.schedule.steps, self._inpainting.mask if self._inpainting else 1.0)

    def _active(self, number: int) -> list[int]:
        return [k for k, steps in enumerate(self.method.steps) if number in steps]

    def _predict(self, denoiser: Denoiser, x: Tensor, sigma: Tensor, free: Tensor | float) -> Tensor:
        if not any(map(self._active, self._upcoming)):
            # Nothing is left to do, so there is no need to wait for sigma.
            return denoiser(x, sigma).denoised
        level, estimate = Readback(sigma[0]), None
        if not self.method.differentiates_model:
            # Queued before sigma is read, so that the GPU has work to do while we wait for it.
            estimate = denoiser(x, sigma)

        def denoise(x: Tensor, ratio: float | None = None) -> Estimate:
            if ratio is not None:
                return denoiser(x, torch.full_like(sigma, self.schedule.noise.sigma(ratio)))
            return estimate or denoiser(x, sigma)

        if (number := self.schedule.reached(level.tensor().item(), self._upcoming)) is None:
            return denoise(x).denoised
        step, self._upcoming = self.schedule.step(self._upcoming.start, number), range(number + 1, self._upcoming.stop)
        if not (active := self._active(number)):
            return denoise(x).denoised
        move = self.method(denoise, x, step, active)
        self._offset = self._offset + self._accept(move, number, free)
        return move.denoised

    def _accept(self, move: Move, number: int, free: Tensor | float) -> Tensor:
        """Records the move, and gives its kick where the latent is free to change."""
        readback, start = Readback(torch.cat([torch.stack([each.float() for each in figures]) for _, figures in move.seen], 2)), 0
        for terms, _ in move.seen:
            self._records.append(Record(number, terms, readback, slice(start, start := start + len(terms))))
        return free * torch.where(per_row(move.kick.flatten(1).isfinite().all(1), move.kick), move.kick, 0)
