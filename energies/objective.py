"""From terms to gradients: one decode, then each term's energy and its gradient in the latent."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import Size, resize
from ..imaging.tiles import Decoder
from .term import Canvas, Term
from .view import View


class Reading(NamedTuple):
    energies: Tensor  # (B, K)
    gradients: Tensor  # (B, K, C, h, w)
    regions: Tensor  # (B, K, 1, h, w): each term's mask


def color_inverse(decode: Decoder, channels: int, device: torch.device) -> Tensor:
    """The smallest change of a latent cell (C, 3) that changes its colour by one unit of red, green or blue."""
    noise = torch.randn(1, channels, 16, 16, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode(False), torch.enable_grad():
        latent = (0.3 * noise + 2 * F.avg_pool2d(noise.flip(2), 5, 1, 2)).to(device).requires_grad_()
        color = decode(latent).mean((0, 2, 3))
        response = torch.stack([torch.autograd.grad(c, latent, retain_graph=True)[0].sum((0, 2, 3)) for c in color]).cpu()
    square = response @ response.T
    ridge = (2e-3 * square.trace() + 1e-12) * torch.eye(3)
    return (response.T @ torch.linalg.inv(square + ridge)).to(device)


class Objective:
    """Terms bound to one picture size and one mask each.

    With `shortcut`, a `tint` term skips the decoder's backward pass. Its energy is a mean squared colour error, so its
    gradient in the picture is that error, and `color_inverse` turns it into the latent change that cancels it.
    """

    def __init__(self, terms: Sequence[Term], decode: Decoder, latent: Tensor, size: Size, shortcut: bool) -> None:
        self.decode = decode
        self.grid = latent.shape[2], latent.shape[3]
        self.tints = [shortcut and term.tint for term in terms]
        with torch.inference_mode(False), torch.no_grad():
            canvases = [Canvas.of(size, latent.device, term.mask) for term in terms]
            self.losses = [term.bind(canvas) for term, canvas in zip(terms, canvases, strict=True)]
            self.masks = [F.adaptive_avg_pool2d(canvas.mask, self.grid) for canvas in canvases]
            if any(self.tints):
                self.to_latent = color_inverse(decode, latent.shape[1], latent.device)

    def measure(self, latent: Tensor, jitter: Tensor) -> Tensor:
        """Every term's energy, (B, K)."""
        with torch.inference_mode(False), torch.no_grad():
            view = View(self.decode(latent.clone()), jitter)
            return torch.stack([loss(view).float() for loss in self.losses], 1)

    def __call__(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        with torch.inference_mode(False), torch.enable_grad():
            latent = latent.detach().clone().requires_grad_(not all(self.tints[k] for k in active))
            view = View(self.decode(latent).requires_grad_(), jitter.clone())
            energies = [self.losses[k](view).float() for k in active]
            gradients = [self._gradient(k, energy, latent, view.image) for k, energy in zip(active, energies, strict=True)]
        regions = torch.stack([self.masks[k] for k in active], 1).expand(len(latent), -1, -1, -1, -1)
        return Reading(torch.stack(energies, 1).detach(), torch.stack(gradients, 1), regions)

    def _gradient(self, k: int, energy: Tensor, latent: Tensor, image: Tensor) -> Tensor:
        if not energy.requires_grad:
            raise ValueError(f"Energy number {k + 1} gives no gradient. Its loss must be computed from view.image, in torch.")
        if not self.tints[k]:
            return torch.autograd.grad(energy.sum(), latent, retain_graph=True)[0]
        gradient = torch.autograd.grad(energy.sum(), image, retain_graph=True)[0]
        error = resize(gradient, self.grid) * (self.masks[k].mean() * image[0].numel() / 2)
        return torch.einsum("cr,brhw->bchw", self.to_latent, error) / self.masks[k].clamp(min=0.05)
