"""A run's terms, bound to each picture of its batch. Pictures are read one at a time, so none can affect another."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..energies.energy import Canvas, Loss, View
from ..energies.term import Term
from ..imaging.precision import autograd
from ..imaging.resample import average, stretch
from ..imaging.tiles import Decoder
from .history import FULL_DENOISE, History
from .layouts import lacks_layout
from .start import start_picture


class Codec(NamedTuple):
    """Between a latent (1, C, h, w), as the sampler holds it, and its picture (1, 3, H, W) in about 0..1."""

    decode: Decoder  # needs no gradient
    encode: Callable[[Tensor], Tensor]
    differentiable_decode: Decoder
    scale: int = 1  # pixels along a latent cell
    final_decode: Decoder | None = None  # what will decode the result, if `decode` only approximates that


PIXELS = Codec(lambda latent: latent, lambda image: image, lambda latent: latent)


class Runtime(NamedTuple):
    """What a host may put around the work."""

    attempt: Callable[[Callable[[], Any]], Any] = lambda work: work()  # one picture's work. It may be timed, or tried again
    progress: Callable[[int, int], None] = lambda done, total: None  # after each update of a descent. It may raise, to cancel
    through_denoiser: Callable[[], AbstractContextManager[object]] = torch.enable_grad


class Batch(NamedTuple):
    """What the sampler was given."""

    latent: Tensor  # (B, C, h, w); zeros if the run starts from no picture
    noise_mask: Tensor | None = None  # (B, 1, h, w): what may change
    indices: Sequence[int] | None = None  # each picture's place in the batch that masks and references were made for
    history: History | None = None  # by default the run begins here, and redraws all of `latent`


class Figures(NamedTuple):
    """What one update saw, for each picture and term: (B, K) each."""

    energy: Tensor  # NaN where `absent`
    absent: Tensor  # there was nothing to measure, such as no face
    broken: Tensor  # the update was not finite, and was dropped
    gradient_norm: Tensor  # for a repaint, the norm of its change
    state_gradient_norm: Tensor  # after the denoiser's Jacobian, for the methods that use it


Seen = list[tuple[Sequence[int], Figures]]
"""For each update: which terms it read, and what it found."""


class Reading(NamedTuple):
    figures: Figures
    gradients: Tensor  # (B, K, C, h, w); zero where absent or broken


class Objective:
    def __init__(self, terms: Sequence[Term], codec: Codec, batch: Batch, runtime: Runtime | None = None) -> None:
        self.terms, self.codec, self.batch, self.runtime = terms, codec, batch, runtime or Runtime()
        self.device, grid = batch.latent.device, (batch.latent.shape[2], batch.latent.shape[3])
        self.size = grid[0] * codec.scale, grid[1] * codec.scale
        self.history = batch.history or History(batch.latent)
        self.warnings: list[str] = []
        with autograd(False):
            indices = batch.indices or range(len(batch.latent))
            own = [[term.canvas(self.size, self.device, index) for term in terms] for index in indices]
            self.canvases = [self._in_this_run(row, canvases) for row, canvases in enumerate(own)]
            self.losses: list[list[Loss]] = [
                [term.energy.bind(canvas) for term, canvas in zip(terms, canvases, strict=True)] for canvases in self.canvases
            ]
            self.acts = [[self._acts(row, k, canvas.mask) for k, canvas in enumerate(each)] for row, each in enumerate(own)]
            # Where each term acts: in the picture, [B][K] of (1, 1, H, W), and in the latent, (B, K, 1, h, w).
            self.masks = [
                [canvas.mask if acts else torch.zeros_like(canvas.mask) for canvas, acts in zip(*row, strict=True)]
                for row in zip(own, self.acts, strict=True)
            ]
            self.regions = torch.stack([average(torch.cat(masks), grid) for masks in self.masks])

    def warn(self, k: int, warning: str) -> None:
        self.warnings.append(f"{self.terms[k].name}: {warning}")

    def _acts(self, row: int, k: int, mask: Tensor) -> bool:
        """Whether term `k` may change picture `row`. If not, a warning says why."""
        term, canvas = self.terms[k], self.canvases[row][k]
        if not canvas.mask.any():
            why = "its mask is empty there" if not mask.any() else "the latent's noise mask protects all that it could change"
        elif term.energy.layouts and self.history.denoise < FULL_DENOISE and lacks_layout(self._layout_loss(row, k), canvas):
            why = (
                "it is not laid out like the reference, and this denoise is too low to redraw it. "
                "On a tile or a crop, use Keep Colours Energy with no image; to change the layout, raise the denoise"
            )
        else:
            return True
        if not term.helper:
            self.warnings.append(f"{term.name} was skipped for picture {row + 1}: {why}.")
        return False

    def _layout_loss(self, row: int, k: int) -> Loss:
        bind = self.terms[k].energy.bind_layout
        return bind(self.canvases[row][k]) if bind else self.losses[row][k]

    def _in_this_run(self, row: int, canvases: list[Canvas]) -> list[Canvas]:
        start, free = None, None
        if self.batch.noise_mask is not None:
            free = stretch(self.batch.noise_mask[row, None].clone(), self.size)
            canvases = [canvas._replace(mask=canvas.mask * free) for canvas in canvases]
        if self.history.start is not None and (latent := self.history.start[row, None].to(self.device, copy=True)).any():
            start = cache(partial(start_picture, latent, free, self.codec.decode, self.size))
        return [canvas._replace(start=start) for canvas in canvases]

    def energies(self, row: int, image: Tensor, active: Sequence[int]) -> Tensor:
        """The `active` terms' energies (K,) for `image`, which is picture `row`."""
        with autograd(False):
            view = View(image)
            return torch.cat([self.losses[row][k](view).float() for k in active])

    def measure(self, latent: Tensor, active: Sequence[int], decode: Decoder | None = None) -> Tensor:
        """The `active` terms' energies, (B, K)."""

        def measure_one(row: int) -> Tensor:
            with autograd(False):
                return self.energies(row, (decode or self.codec.decode)(latent[row, None].clone()), active)

        return torch.stack([self.runtime.attempt(partial(measure_one, row)) for row in range(len(latent))])

    def read(self, latent: Tensor, jitter: Tensor, active: Sequence[int]) -> Reading:
        """The `active` terms' energies and their gradients in `latent` (B, C, h, w). All share one decode of each picture."""
        rows = [self.runtime.attempt(partial(self._read_one, row, latent, jitter, active)) for row in range(len(latent))]
        energy, gradients = (torch.cat(parts) for parts in zip(*rows, strict=True))
        norm = gradients.flatten(2).norm(dim=2)
        absent = energy.isnan() & (norm == 0)
        broken = ~(energy + norm).isfinite() & ~absent
        return Reading(Figures(energy, absent, broken, norm, norm), gradients.masked_fill(broken[..., None, None, None], 0))

    def _read_one(self, row: int, latent: Tensor, jitter: Tensor, active: Sequence[int]) -> tuple[Tensor, Tensor]:
        with autograd(True):
            latent = latent[row, None].detach().clone().requires_grad_()
            view = View(self.codec.differentiable_decode(latent), jitter.clone())
            energies = [self.losses[row][k](view).float() for k in active]
            for k, energy in zip(active, energies, strict=True):
                if not energy.requires_grad:
                    raise ValueError(
                        f"{self.terms[k].name} gives no gradient. Its loss must be computed from view.image, in torch."
                    )
            gradients = [torch.autograd.grad(energy.sum(), latent, retain_graph=True)[0] for energy in energies]
        return torch.stack(energies, 1).detach(), torch.stack(gradients, 1)
