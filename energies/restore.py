"""Inverse problems: the picture x must agree with an observation y = A(x)."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import resize
from .energy import Canvas, Corrector, Dose, Energy, Loss, Wanted
from .term import Term, Tuning, Window

DEGRADATIONS = ("none", "downscale", "blur", "grayscale")
RESTORE_WINDOW = Window(start=0.05, end=1.0)
# The model must be reminded often, to draw a picture that fits the observation.
CORRECTIONS = 6
# One round is exact for 'none' and 'grayscale'. More than these would sharpen the observation's noise.
ROUNDS = {"downscale": 2, "blur": 2}


def restore(reference: Reference, degradation: str, amount: float) -> Term:
    """`amount` is the factor of a downscale, or the radius (two standard deviations) of a blur, in the picture's pixels."""
    if degradation not in DEGRADATIONS:
        raise ValueError(f"'degradation' must be one of {', '.join(DEGRADATIONS)}.")

    def problem(canvas: Canvas) -> tuple[Callable[[Tensor], Tensor], Tensor, Tensor]:
        """A, y, and where y is known."""
        size = canvas.size
        if degradation == "downscale":
            size = max(1, round(size[0] / amount)), max(1, round(size[1] / amount))
        operators: dict[str, Callable[[Tensor], Tensor]] = {"blur": partial(blur, sigma=amount / 2), "grayscale": luma}
        observed, known = canvas.fit(reference, size)
        return (
            operators.get(degradation, partial(resize, size=size)),
            luma(observed) if degradation == "grayscale" else observed,
            known,
        )

    def bind(canvas: Canvas) -> Loss:
        degrade, observed, known = problem(canvas)
        weights = known * resize(canvas.mask, (known.shape[2], known.shape[3]))
        return lambda view: weighted_mean((degrade(view.image) - observed).square(), weights)

    def correct(canvas: Canvas) -> Corrector:
        degrade, observed, known = problem(canvas)
        if degradation == "downscale":
            # Real downscalers are sharper than `resize`. Undoing a blur that was never there would ring.
            degrade = partial(F.adaptive_avg_pool2d, output_size=(known.shape[2], known.shape[3]))

        def corrector(image: Tensor, dose: Dose) -> Wanted:
            """Iterated back-projection: x += upsample(y - A(x)). What A cannot see stays the model's."""
            wanted = image
            for _ in range(ROUNDS.get(degradation, 1)):
                wanted = (wanted + F.interpolate(known * (observed - degrade(wanted)), canvas.size, mode="bicubic")).clamp(0, 1)
            # Beyond weight 1 a correction overshoots, by less than double, where the model will undo part of it.
            force = canvas.force(dose.weight)
            return Wanted(image.lerp(wanted, dose.way(force) if dose.final or force < 1 else 2 - 1 / force))

        return corrector

    energy = Energy("restoration", bind, correct, layouts=len(reference.image))
    return Term(energy, RESTORE_WINDOW, Tuning(step=0.45, reach=1.1, detail=0.8, lands=True, corrections=CORRECTIONS, rank=1))
