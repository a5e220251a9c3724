"""One convention for every model: x = alpha * x0 + scale * sigma * noise, with noise-to-signal ratio s = scale * sigma / alpha.

Noise-, v- and x0-prediction models have alpha = 1 in ComfyUI's coordinates. Flow models have alpha = 1 - sigma.

Progress, from 0 to 1, names a ratio s by its place in Stable Diffusion's training schedule. There it is the percent of Apply
ControlNet, and on any other model it means the same noise levels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from ..energies.term import Window

Number = TypeVar("Number", float, Tensor)

# Keeps s finite where a schedule starts from pure noise.
LEAST_ALPHA = 1e-3
# Sigmas pass through single precision, so two that are this close are the same.
ROUNDING = 1e-4
# Below this noise ratio a model changes next to nothing. Stable Diffusion's last step starts at 0.03.
NEARLY_CLEAN = 0.045
# Stable Diffusion's log s at each of its 1000 timesteps, from its scaled-linear betas.
_LOG_RATIOS = 0.5 * np.log(1 / np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2) - 1)
_NOISINESS = np.linspace(0, 1, 1000)


def progress_at(ratio: float) -> float:
    return 1 - float(np.interp(np.log(max(ratio, 1e-9)), _LOG_RATIOS, _NOISINESS))


def ratio_at(progress: float) -> float:
    return 0.0 if progress >= 1 else float(np.exp(np.interp(1 - progress, _NOISINESS, _LOG_RATIOS)))


class Estimate(NamedTuple):
    """A model's clean prediction. `cfg_correction` is cfg * (conditional - unconditional), or None without CFG."""

    denoised: Tensor
    cfg_correction: Tensor | None = None


Denoiser = Callable[[Tensor, Tensor], Estimate]
"""(x, sigma), with one sigma per row, to the model's estimate."""


def per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))


class Noise(NamedTuple):
    flow: bool = False
    scale: float = 1.0

    def alpha(self, sigma: Number) -> Number:
        return 1 - sigma * self.flow

    def ratio(self, sigma: Number) -> Number:
        alpha = self.alpha(sigma)
        return self.scale * sigma / (alpha.clamp(min=LEAST_ALPHA) if isinstance(alpha, Tensor) else max(alpha, LEAST_ALPHA))

    def sigma(self, ratio: Number) -> Number:
        return ratio / (self.scale + ratio * self.flow)


class Step(NamedTuple):
    """A move from noise-to-signal ratio `s` to `s_next`. `number` is its place in a schedule."""

    s: float
    s_next: float
    number: int = 0

    @property
    def clean_weight(self) -> float:
        """The weight of the clean prediction in a DDPM step: 1 - (s_next / s)^2."""
        return 1 - (self.s_next / self.s) ** 2


class Schedule(NamedTuple):
    """`resumed` says that the run goes on from the noisy latent of another, as the second of two advanced samplers does."""

    sigmas: Sequence[float]
    noise: Noise = Noise()
    resumed: bool = False

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1

    @property
    def finishes(self) -> bool:
        """Whether the run's result is a clean latent."""
        return self.sigmas[-1] == 0

    def step(self, first: int, last: int) -> Step:
        """Steps `first` to `last` as one move."""
        return Step(self.noise.ratio(self.sigmas[first]), self.noise.ratio(self.sigmas[last + 1]), last)

    def progress(self, number: int) -> float:
        """At the start of step `number`."""
        return progress_at(self.noise.ratio(self.sigmas[number]))

    def denoises_after(self, number: int) -> bool:
        """Whether the model still has a say after step `number`."""
        return number < self.steps and self.noise.ratio(self.sigmas[number + 1]) >= NEARLY_CLEAN

    def descents(self) -> list[list[int]]:
        """The stretches of steps in which the noise falls. There are several where a sampler restarts or unsamples."""
        stretches: list[list[int]] = [[]]
        for number in range(self.steps):
            if self.sigmas[number + 1] < self.sigmas[number]:
                stretches[-1].append(number)
            elif self.sigmas[number + 1] > self.sigmas[number]:
                stretches.append([])
        return [stretch for stretch in stretches if stretch]

    def inside(self, window: Window) -> list[int]:
        """The falling steps that start inside `window`."""
        falling = (number for descent in self.descents() for number in descent)
        return [number for number in falling if window.start - ROUNDING <= self.progress(number) <= window.end + ROUNDING]

    def reached(self, sigma: float, upcoming: range) -> int | None:
        """The last of the `upcoming` steps whose start a sampler has come to, when it asks the model about `sigma`."""
        found = None
        for number in upcoming:
            start = self.sigmas[number]
            if abs(sigma - start) <= ROUNDING * start:
                return number
            rising = number > 0 and start > self.sigmas[number - 1]
            if (sigma < start) if rising else (sigma > start):
                break
            found = number
        return found
