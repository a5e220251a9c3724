"""Inverse problems: the squared error between a degraded estimate and what was observed."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import resize
from .term import Canvas, Loss, Term, Window
from .view import View

DEGRADATIONS = ("none", "downscale", "blur", "grayscale")
RESTORE_WINDOW = Window(start=0.05, end=1.0)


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

    # Matching every pixel takes more inner steps than matching a coarse picture.
    repeats = 3 if degradation in ("downscale", "blur") else 5
    return Term(
        "restoration",
        bind,
        **RESTORE_WINDOW,
        step=0.45,
        reach=1.1,
        detail=0.8,
        momentum=0.6,
        repeats=repeats,
        lands=True,
        static=True,
    )
