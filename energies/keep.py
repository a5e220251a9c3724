"""Keep Colours: the broad colour and light of a picture stay where they are, and the sampler adds only detail."""

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, guided_blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import resize, scaled
from .colors import COLOR_TUNING
from .energy import Canvas, Corrector, Dose, Energy, Loss, Wanted
from .term import Term, Window

KEEP_WINDOW = Window(start=0.4, end=1.0)
KEPT = ("colour and light", "colour", "light")
# The repair does not spread across a step in luma of more than about this, which would be a halo.
EDGE = 0.12
# One blur leaves part of the drift. A second, of what is left, removes most of that.
PASSES = 2
MEASURED_PIXELS = 64 * 64


def keep_colors(reference: Reference | None, kept: str, scale: float) -> Term:
    """Keeps the colours of `reference`, or of the picture that the sampler starts from, in areas `scale` of the side across."""

    def part(change: Tensor) -> Tensor:
        return {"colour": change - luma(change), "light": luma(change).expand_as(change)}.get(kept, change)

    def source(canvas: Canvas) -> tuple[Tensor, Tensor]:
        """The picture to keep to, and where it counts."""
        if reference is not None:
            return canvas.fit(reference, canvas.size)
        if canvas.start is None:
            raise ValueError(
                "Keep Colours Energy has no picture to keep: the latent is empty, or is another sampler's unfinished one. "
                "Give the sampler an encoded picture, or connect one to this energy's 'image'."
            )
        return canvas.start().clamp(0, 1), torch.ones_like(canvas.mask)

    def bind(canvas: Canvas) -> Loss:
        original, counted = source(canvas)
        grid = scaled(canvas.size, MEASURED_PIXELS)
        target, weights, sigma = (
            resize(original, grid),
            resize(counted * canvas.mask, grid),
            scale / 2 * (grid[0] * grid[1]) ** 0.5,
        )
        return lambda view: weighted_mean(blur(part(resize(view.image, grid) - target), sigma).square(), weights)

    def correct(canvas: Canvas) -> Corrector:
        original, counted = source(canvas)

        def corrector(image: Tensor, dose: Dose) -> Wanted:
            # Beyond weight 1, the colours are held in smaller areas.
            sigma, repaired = scale / 2 * (image[0, 0].numel() / max(dose.weight, 1.0)) ** 0.5, image
            for _ in range(PASSES):
                repaired = repaired + counted * guided_blur(
                    part(original - repaired), luma(image), counted * canvas.mask, sigma, EDGE
                )
            return Wanted(image.lerp(repaired.clamp(0, 1), dose.way(dose.weight)))

        return corrector

    energy = Energy("keep colours", bind, correct, layouts=0 if reference is None else len(reference.image))
    # With the early corrections the model draws its detail in the right places, and the last has little left to mend.
    return Term(energy, KEEP_WINDOW, COLOR_TUNING._replace(corrections=3, rank=1))
