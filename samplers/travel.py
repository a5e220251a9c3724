"""Time travel (FreeDoM): take a step, noise the result back, and take it again."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from .levels import Schedule

# With the sampler's own seed, this noise would repeat the noise that the run began with.
SEED_SALT = 0x7153


def renoise(x: Tensor, schedule: Schedule, step: int, generator: torch.Generator) -> Tensor:
    """The forward process, from the end of `step` back to its start."""
    high, low = schedule.sigmas[step], schedule.sigmas[step + 1]
    kept = schedule.noise.alpha(high) / schedule.noise.alpha(low)
    noise = torch.randn(x.shape, generator=generator).to(x)
    return kept * x + schedule.noise.scale * max(high**2 - (kept * low) ** 2, 0) ** 0.5 * noise


def travel(
    sample: Callable[[Tensor, range], Tensor], x: Tensor, schedule: Schedule, steps: Collection[int], times: int, seed: int
) -> Tensor:
    """Runs the schedule with each of `steps` taken `times` times. `sample(x, some)` takes some of its steps."""
    generator = torch.Generator().manual_seed(seed ^ SEED_SALT)
    done = 0
    for step in sorted(steps):
        for _ in range(times - 1):
            x = renoise(sample(x, range(done, step + 1)), schedule, step, generator)
            done = step
    return sample(x, range(done, schedule.steps))
