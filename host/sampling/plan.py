"""What this pack's nodes have asked of a MODEL. They all add to one plan, so their order cannot matter."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ...energies.term import Term
from ...samplers import posterior
from ...samplers.levels import Denoiser, Noise
from ...samplers.options import Options
from ..vae.decoders import Decoding


class Guidance(NamedTuple):
    terms: tuple[Term, ...]  # with the strength folded into their weights; none is idle
    options: Options | None
    decoding: Decoding | None  # None when there are no terms
    notes: tuple[str, ...]
    panels: tuple[str, ...] = ()  # of the nodes that asked for it: see results.py


class Fusion(NamedTuple):
    target: Tensor  # as the VAE encodes it
    tau: Tensor
    printed_sources: int = 0  # how many sources `target` is the mean of, for the formula as printed
    on_schedule: bool = False  # the model may be asked only at the scheduled noise levels

    def conditioner(self, target: Tensor, noise: Noise, seed: int) -> Callable[[Denoiser], Denoiser]:
        """What conditions a run's denoiser on `target`, which is this fusion's own in the sampler's scale and on its device."""
        if self.printed_sources:
            return posterior.as_printed(target, self.printed_sources, noise)
        tau = self.tau.to(target)
        return posterior.fusing(target, posterior.observe(target, tau, seed), tau, noise, self.on_schedule)


class Plan(NamedTuple):
    guidance: Guidance | None = None
    fusion: Fusion | None = None
    on_report: Callable[[str], None] | None = None
