"""Inverse problems: the picture x must agree with an observation y = A(x)."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import average, resize
from ..paint import restore as painting
from ..paint.painter import Monitor, Painter
from .energy import Canvas, Energy, Loss
from .term import Repaint, Term, Tuning, Window

DEGRADATIONS = ("none", "downscale", "blur", "grayscale")
RESTORE_WINDOW = Window(start=0.05, end=1.0)
# The model must be reminded often, to draw a picture that fits the observation.
PLACES = (0.0, 0.2, 0.4, 0.6, 0.8)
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
        operators: dict[str, Callable[[Tensor], Tensor]] = {
            "none": lambda image: image,
            # Real downscalers are sharper than `resize`. Undoing a blur that was never there would ring.
            "downscale": partial(average, size=size),
            "blur": partial(blur, sigma=amount / 2),
            "grayscale": luma,
        }
        observed, known = canvas.fit(reference, size)
        return operators[degradation], luma(observed) if degradation == "grayscale" else observed, known

    def bind(canvas: Canvas) -> Loss:
        degrade, observed, known = problem(canvas)
        weights = known * resize(canvas.mask, (known.shape[2], known.shape[3]))
        return lambda view: weighted_mean((degrade(view.image) - observed).square(), weights)

    def painter(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        degrade, observed, known = problem(canvas)
        return partial(painting.restore, degrade=degrade, observed=observed, known=known, rounds=ROUNDS.get(degradation, 1))

    def finisher(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        """It never overshoots, as no model comes after it to undo that."""
        paint = painter(canvas, unpainted, monitor)
        return lambda image, mask, amount: paint(image, mask, min(amount, 1.0))

    energy = Energy("restoration", bind, layouts=len(reference.image))
    tuning = Tuning(step=0.45, reach=1.1, detail=0.8, lands=True, nudges=False, rank=1)
    repaints = *(Repaint(place, painter) for place in PLACES), Repaint(1.0, finisher, refined=True)
    return Term(energy, RESTORE_WINDOW, tuning, repaints=repaints, painter=finisher)
