"""Guidance for any sampler: a denoiser in, a denoiser out.

The paper kicks the state after each step. A sampler keeps its state to itself, and multistep solvers would extrapolate
a change to the denoiser's output. So the kicks add up in an `offset`, and the sampler works in a frame that moves with
it: the true state is the sampler's plus alpha * offset. Add `offset` to what the sampler returns.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor

from ..energies.objective import Reading
from ..energies.term import Term
from ..energies.view import draw_jitter
from . import figd, published
from .levels import Denoiser, Estimate, Schedule, Step, per_row
from .readback import Readback

METHODS = ("figd", "figd_paper", "mpgd", "freedom", "lgd_mc")
EXACT_METHODS = ("freedom", "lgd_mc")
JITTERS = 64

Probe = Callable[[Tensor, Tensor, tuple[int, ...]], Reading]


class Rule(NamedTuple):
    method: str = "figd"
    inner_steps: int = 1
    draws: int = 3
    every: int = 1  # guide one step in this many, with the push of them all


class Record(NamedTuple):
    """What one guided step saw. `values` is (3, B, K): energies, gradient norms, and norms through the denoiser."""

    step: int
    terms: tuple[int, ...]
    values: Readback


class Guide:
    """The state of one guided run. `mask`, if set, says which latent cells may change."""

    def __init__(
        self,
        terms: Sequence[Term],
        probe: Probe,
        schedule: Schedule,
        rule: Rule,
        like: Tensor,
        seed: int = 0,
        gradient_scope: Callable[[], AbstractContextManager[object]] = torch.enable_grad,
    ) -> None:
        self.terms, self.probe, self.schedule, self.rule = terms, probe, schedule, rule
        self.gradient_scope = gradient_scope
        self.offset = torch.zeros_like(like, dtype=torch.float32)
        self.mask = like.new_ones(())
        self.records: list[Record] = []
        self.windows = [self._window(term) for term in terms]
        self.next_step = 0
        self._allowances = [
            figd.allowance(term, [schedule.step(i, i) for i in window] * rule.every)
            for term, window in zip(terms, self.windows, strict=True)
        ]
        self._jitters = draw_jitter(JITTERS, seed).to(like.device)
        self._generator = torch.Generator().manual_seed(seed ^ 0x5EED)
        self._probes = 0
        self._first: dict[int, Tensor] = {}
        self._carried: dict[int, Tensor] = {}

    def _window(self, term: Term) -> list[int]:
        def usable(steps: list[int]) -> list[int]:
            return [i for i in steps if self.rule.method != "figd" or figd.gain(term, self.schedule.step(i, i)) > 0]

        # A run of very few steps can leap over a window. Its last step before the window then stands in.
        steps = usable(self.schedule.window(term.start, term.end)) or usable(self.schedule.before(term.start))[-1:]
        return [i for i in steps if (self.schedule.steps - 1 - i) % self.rule.every == 0] or steps

    def __call__(self, denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Tensor:
        """The clean prediction, in the sampler's frame. The first call to reach a step kicks; further calls do not."""
        offset = self.offset
        x = x + per_row(self.schedule.noise.alpha(sigma), x) * offset
        level = Readback(sigma[0])
        if self.rule.method in EXACT_METHODS:
            return self._through_denoiser(denoiser, x, sigma, level.value()) - offset
        estimate = denoiser(x, sigma)
        index, step, active = self._enter(level.value())
        if active:
            rule = self._figd if self.rule.method == "figd" else self._published
            self._kick(rule(estimate, index, step, active))
        return estimate.denoised - offset

    def _enter(self, sigma: float) -> tuple[int, Step, tuple[int, ...]]:
        first, index = self.next_step, self.schedule.reached(sigma)
        if index < first:
            return index, Step(1, 1), ()
        self.next_step = index + 1
        return index, self.schedule.step(first, index), tuple(k for k, window in enumerate(self.windows) if index in window)

    def _kick(self, kick: Tensor) -> None:
        self.offset = self.offset + self.mask * torch.where(per_row(kick.flatten(1).isfinite().all(1), kick), kick, 0)

    def _read(self, latent: Tensor, active: tuple[int, ...]) -> tuple[Reading, Tensor]:
        """A reading in which whatever is not finite counts as zero, and the raw figures (3, B, K) for the record."""
        energies, gradients, regions = self.probe(latent, self._jitters[self._probes % JITTERS], active)
        self._probes += 1
        norms = gradients.flatten(2).norm(dim=2)
        sound = (energies + norms).isfinite()
        reading = Reading(torch.where(sound, energies, 0), torch.where(sound[..., None, None, None], gradients, 0), regions)
        return reading, torch.stack([energies, norms, norms])

    def _figd(self, estimate: Estimate, index: int, step: Step, active: tuple[int, ...]) -> Tensor:
        rounds = {k: self.rule.inner_steps * (self.terms[k].repeats if step.s < figd.REPEATS_BELOW else 1) for k in active}
        # A step that stands for several passes on their share, and is as much larger as that falls short of their sum.
        share = 1 - (1 - step.share) ** self.rule.every
        stride = self.rule.every * step.share / share
        latent = estimate.denoised
        for turn in range(max(rounds.values())):
            now = tuple(k for k in active if turn < rounds[k])
            reading, values = self._read(latent, now)
            if turn == 0:
                self.records.append(Record(index, now, Readback(values)))
            shifts = []
            for k, energy, gradient, region in zip(now, *(part.unbind(1) for part in reading), strict=True):
                term, first = self.terms[k], self._first.get(k, energy)
                if term.weight < 0:
                    first = self._first[k] = torch.where(first > 0, first, energy)
                if term.momentum:
                    gradient = self._carried[k] = gradient + term.momentum * self._carried.get(k, 0)
                limit = term.step * figd.gain(term, step) * self._allowances[k] * stride / rounds[k]
                shifts.append(figd.descend(term, limit, share, energy, gradient, region * (self.mask > 0), first))
            latent = latent + figd.combine(shifts)
        return (latent - estimate.denoised) * share

    def _weighted(self, reading: Reading, active: tuple[int, ...], normalised: bool = True) -> Tensor:
        """The terms' gradients, weighted and summed; each at unit RMS first, as the published codes have it for their one."""
        total = torch.zeros_like(reading.gradients[:, 0])
        for k, gradient in zip(active, (reading.gradients * reading.regions).unbind(1), strict=True):
            total += self.terms[k].weight * (self.terms[k].baseline_scale * published.unit(gradient) if normalised else gradient)
        return total

    def _published(self, estimate: Estimate, index: int, step: Step, active: tuple[int, ...]) -> Tensor:
        reading, values = self._read(estimate.denoised, active)
        self.records.append(Record(index, active, Readback(values)))
        if self.rule.method == "mpgd":
            return published.mpgd_kick(self._weighted(reading, active), estimate, step)
        return published.figd_kick(self._weighted(reading, active, normalised=False), step)

    def _monte_carlo(self, latent: Tensor, step: Step, active: tuple[int, ...]) -> tuple[Reading, Tensor]:
        """LGD-MC: the gradient of -log mean exp(-E) over draws around the clean prediction."""
        noise = torch.randn(self.rule.draws, 1, *latent.shape[1:], generator=self._generator).to(latent.device)
        readings, values = zip(*(self._read(latent + published.lgd_radius(step) * draw, active) for draw in noise), strict=True)
        energies, gradients, regions = (torch.stack(part) for part in zip(*readings, strict=True))
        weights = (-energies).softmax(0)[..., None, None, None]
        return Reading(energies.mean(0), (weights * gradients).sum(0), regions[0]), torch.stack(values).mean(0)

    def _through_denoiser(self, denoiser: Denoiser, x: Tensor, sigma: Tensor, level: float) -> Tensor:
        index, step, active = self._enter(level)
        if not active:
            return denoiser(x, sigma).denoised
        with self.gradient_scope():
            x = x.clone().requires_grad_()
            estimate = denoiser(x, sigma)
        clean = estimate.denoised.detach()
        reading, values = self._monte_carlo(clean, step, active) if self.rule.method == "lgd_mc" else self._read(clean, active)
        direction = self._weighted(reading, active)
        with self.gradient_scope():
            (pulled,) = torch.autograd.grad(estimate.denoised, x, direction.clone())
        estimate = Estimate(clean, None if estimate.steer is None else estimate.steer.detach())
        # How much the denoiser's Jacobian scales the gradient, with x_t in DDPM units (Figure 2).
        passed = published.rms(pulled) / published.rms(direction).clamp(min=1e-20)
        values[2] *= passed.view(-1, 1) * self.schedule.noise.alpha(level) * (1 + step.s**2) ** 0.5
        self.records.append(Record(index, active, Readback(values)))
        self._kick(published.freedom_kick(published.unit(pulled) * published.rms(direction), estimate, step))
        return clean
