"""Inverse problems: the squared error between a degraded estimate and what was observed."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from .filters import blur
from .reference import Reference, luma, weighted_mean
from .resample import resize
from .term import Canvas, Loss, Term
from .view import View

DEGRADATIONS = ("none", "downscale", "blur", "grayscale")
# A latent cell's width. An error no finer than this is a tint of the cells, and needs no backward pass.
CELL = 8
T = dict(step=0.6, reach=1.0, repeats=3, start=0.0)


def restore(reference: Reference, degradation: str, amount: float) -> Term:
    """`amount` is the factor of a downscale, or the radius (two standard deviations) of a blur, in the picture's pixels."""
    if degradation not in DEGRADATIONS:
        raise ValueError(f"'degradation' must be one of {', '.join(DEGRADATIONS)}.")

    def bind(canvas: Canvas) -> Loss:
        size = canvas.size
        if degradation == "downscale":
            size = max(1, round(size[0] / amount)), max(1, round(size[1] / amount))
        operators: dict[str, Callable[[Tensor], Tensor]] = {"blur": partial(blur, sigma=amount / 2), "grayscale": luma}
        degrade = operators.get(degradation, partial(resize, size=size))
        images, keeps = reference.fit(size, canvas.device)
        observed = (images * keeps).sum(0, keepdim=True) / keeps.sum(0, keepdim=True).clamp(min=1e-8)
        observed = luma(observed) if degradation == "grayscale" else observed
        weights = keeps.amax(0, keepdim=True) * resize(canvas.mask, size)

        def loss(view: View) -> Tensor:
            return weighted_mean((degrade(view.image) - observed).square(), weights)

        return loss

    tint = degradation == "downscale" and amount >= CELL and bool(reference.keep.all())
    return Term("restoration", bind, start=T["start"], end=1.0, step=T["step"], reach=T["reach"], repeats=1 if tint else T["repeats"], lands=True, tint=tint, static=True)
