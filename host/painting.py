"""Painting finished pictures, with no diffusion model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..energies.term import Term
from ..imaging.precision import autograd
from ..paint.painter import Job, Monitor, paint_all
from .models.memory import load
from .page.progress import show_progress
from .sampling.workspace import BYTES_PER_PIXEL


def _check(terms: Sequence[Term]) -> None:
    for term in terms:
        if term.painter is None or term.weight < 0:
            what = f"'{term.name}'" if term.weight > 0 else f"A weight below 0, as on '{term.name}',"
            raise ValueError(
                f"{what} needs a model to draw with. Connect it to FIGD KSampler instead. "
                "Style, Palette, Keep Colours and Restoration work here."
            )


def paint(images: Tensor, terms: Sequence[Term]) -> tuple[list[Tensor], list[str]]:
    """Each of `images` (B, 3, H, W) painted, on the CPU, and any warnings."""
    _check(terms)
    size = images.shape[2], images.shape[3]
    memory = max(term.energy.memory for term in terms) + BYTES_PER_PIXEL * size[0] * size[1]
    device = load(*dict.fromkeys(model for term in terms for model in term.energy.models), memory=memory)
    results = []
    with autograd(False):
        dropped = [torch.zeros((), dtype=torch.bool, device=device) for _ in terms]
        for index, image in enumerate(images.split(1)):
            show_progress(index, len(images))
            image, jobs = image.to(device), []
            for term, flag in zip(terms, dropped, strict=True):
                canvas = term.canvas(size, device, index)
                if term.painter and canvas.mask.any():
                    painter = term.painter(canvas, image, Monitor(show_progress, flag.logical_or_))
                    jobs.append(Job(painter, canvas.mask, term.weight, term.tuning.rank))
            results.append(paint_all(image, jobs).cpu())
    broken = [term.name for term, flag in zip(terms, dropped, strict=True) if flag]
    return results, [f"{name}: the gradient was not finite in some updates, which were skipped." for name in broken]
