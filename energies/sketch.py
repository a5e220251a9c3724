"""Sketch: edges where the drawing has lines, and few elsewhere (Eq. 9.16)."""

import torch
from torch import Tensor

from ..imaging.filters import blur, slope_squared, weighted_mean
from ..imaging.lines import trace
from ..imaging.reference import Reference
from ..imaging.resample import Size, resize, scaled
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Term, Tuning, Window

PIXELS = 256**2
EDGE_BLUR = 1.5
KNEE = 0.03  # the slope, per pixel, that counts as half an edge
FAINTEST_LINE = 0.2  # a network draws fainter ones on a blank page too
CLUTTER = 0.3  # what stray edges cost in all, beside missed lines. More wipes the texture off things
SKETCH_WINDOW = Window(start=0.0, end=0.85)
# Half of the broad push stays, so that a shape is filled with one thing. Without it, lines are cut out of whatever lay there.
TUNING = Tuning(step=2.0, reach=3.0, detail=0.5, updates=30)


def edges(image: Tensor) -> Tensor:
    """0 where `image` is flat, towards 1 on an edge."""
    slope = slope_squared(blur(image, EDGE_BLUR))
    return slope / (slope + KNEE**2)


def _working_size(size: Size, network: ImageNetwork | None) -> Size:
    height, width = scaled(size, PIXELS)
    return (height, width) if network is None else (max(16, height // 4 * 4), max(16, width // 4 * 4))


def lines_of(reference: Reference, network: ImageNetwork | None, device: torch.device) -> Reference:
    """The lines to follow, (N, 1, h, w) in 0..1, one for each picture: a drawing's strokes, or the edges of anything else."""
    size, found = _working_size(reference.size, network), []
    for number, (image, keep) in enumerate(zip(reference.image, reference.keep, strict=True), 1):
        picture = Reference(image[None], keep[None])
        lines, counted, is_drawing = trace(picture, size)
        if network is not None and not is_drawing:
            lines = network(picture.at(size, device).image).float().cpu() * counted
        if lines.amax() < FAINTEST_LINE:
            which = f"Picture {number} of 'image'" if len(reference.image) > 1 else "'image'"
            raise ValueError(
                f"{which} is blank: it has no lines or edges. Connect a drawing or a photo. For a drawing on a transparent ground, also connect its mask to 'ignore'."
            )
        found.append((lines, counted))
    return Reference(*map(torch.cat, zip(*found, strict=True)))


def sketch(lines: Reference, network: ImageNetwork | None = None) -> Term:
    """`lines` comes from `lines_of`. `network`, if given, replaces the plain edge filter."""

    def bind(canvas: Canvas) -> Loss:
        size = _working_size(canvas.size, network)
        target, keep = canvas.fit(lines, size)
        weights = keep * resize(canvas.mask, size)
        # Lines are rare, so they are weighed by their own area.
        weights = weights * (target / weighted_mean(target, weights).clamp(min=1e-3) + CLUTTER * (1 - target))

        def loss(view: View) -> Tensor:
            image = resize(view.image, size)
            drawn = edges(image) if network is None else view.through(network, size, lambda: image[:, None])[:, 0]
            return weighted_mean((drawn - target).square(), weights)

        return loss

    models = () if network is None else (network,)
    energy = Energy("sketch", bind, models=models, memory=len(models) * 2**28, layouts=len(lines.image))
    return Term(energy, SKETCH_WINDOW, TUNING)
