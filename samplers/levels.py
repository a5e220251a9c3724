"""One convention for every model: x = alpha * x0 + sigma * noise, with noise-to-signal ratio s = sigma / alpha.

Noise-, v- and x0-prediction models have alpha = 1 in ComfyUI's coordinates. Flow models have alpha = 1 - sigma.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from torch import Tensor

Number = TypeVar("Number", float, Tensor)

# Keeps s finite where a schedule starts from pure noise.
LEAST_ALPHA = 1e-3


class Estimate(NamedTuple):
    """A model's clean prediction. `steer` is cfg * (conditional - unconditional), or None without guidance by CFG."""

    denoised: Tensor
    steer: Tensor | None = None


Denoiser = Callable[[Tensor, Tensor], Estimate]
"""(x, sigma), with one sigma per row, to the model's estimate."""


def per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))


class Noise(NamedTuple):
    flow: bool = False

    def alpha(self, sigma: Number) -> Number:
        return 1 - sigma * self.flow

    def ratio(self, sigma: Number) -> Number:
        alpha = self.alpha(sigma)
        return sigma / (alpha.clamp(min=LEAST_ALPHA) if isinstance(alpha, Tensor) else max(alpha, LEAST_ALPHA))

    def sigma(self, ratio: Number) -> Number:
        return ratio / (1 + ratio * self.flow)


class Step(NamedTuple):
    """A move from noise-to-signal ratio `s` to `s_next`."""

    s: float
    s_next: float

    @property
    def share(self) -> float:
        """The weight of the clean prediction in a DDPM step."""
        return 1 - (self.s_next / self.s) ** 2


class Schedule(NamedTuple):
    sigmas: Sequence[float]
    noise: Noise
    percent_to_sigma: Callable[[float], float]

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1

    def step(self, first: int, last: int) -> Step:
        """Steps `first` to `last` as one move."""
        return Step(self.noise.ratio(self.sigmas[first]), self.noise.ratio(self.sigmas[last + 1]))

    def reached(self, sigma: float) -> int:
        """The last step that starts at or above `sigma`; -1 if there is none."""
        return sum(start >= sigma * (1 - 1e-4) for start in self.sigmas[:-1]) - 1

    def window(self, start: float, end: float) -> list[int]:
        """The steps that start between two percentages, which mean what they mean on Apply ControlNet."""
        high, low = self.percent_to_sigma(start), self.percent_to_sigma(end)
        return [i for i, (now, then) in enumerate(pairwise(self.sigmas)) if then < now and low <= now <= high]

    def before(self, start: float) -> list[int]:
        """The steps that lead up to a percentage, if the run goes past it."""
        high = self.percent_to_sigma(start)
        return [i for i, (now, then) in enumerate(pairwise(self.sigmas)) if then < now and self.sigmas[-1] < high < now]
