"""What is true of a whole run, even if several samplers share it."""

from dataclasses import dataclass, field

from torch import Tensor

# From about this denoise on, a sampler redraws the layout and not just the detail.
FULL_DENOISE = 0.6


@dataclass(frozen=True, eq=False)
class History:
    start: Tensor | None = None  # the latent (B, C, h, w) of the picture that the run began with, if it had one
    denoise: float = 1.0  # how much of that the run redraws, as on the KSampler: 1 from noise, near 0 for a light second pass
    # For each picture, the latent (1, C, h, w) of the first prediction that was painted on. It is filled in as the run goes.
    first_predictions: dict[int, Tensor] = field(default_factory=dict)
