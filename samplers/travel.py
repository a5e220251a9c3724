"""Time travel (FreeDoM): take a step, noise the result back, and take it again."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from .levels import Schedule


def renoise(x: Tensor, schedule: Schedule, step: int, generator: torch.Generator) -> Tensor:
    """The forward process, from the end of `step` back to its start."""
    high, low = schedule.sigmas[step], schedule.sigmas[step + 1]
    kept = schedule.noise.alpha(high) / schedule.noise.alpha(low)
    noise = torch.randn(x.shape, generator=generator).to(x)
    return kept * x + max(high**2 - (kept * low) ** 2, 0) ** 0.5 * noise


def travel(
    sample: Callable[[Tensor, int, int], Tensor], x: Tensor, schedule: Schedule, steps: Collection[int], times: int, seed: int
) -> Tensor:
    """Run the schedule with each of `steps` taken `times` times. `sample(x, first, stop)` takes steps first..stop-1."""
    generator = torch.Generator().manual_seed(seed ^ 0x7153)
    done = 0
    for step in sorted(steps):
        for _ in range(times - 1):
            x = renoise(sample(x, done, step + 1), schedule, step, generator)
            done = step
    return sample(x, done, schedule.steps)
