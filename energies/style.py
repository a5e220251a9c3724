"""Style: the term that joins the Gram energy to the painter of strokes. docs/method.md gives the reasons."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.faces.finding import Detector, face_boxes, ovals
from ..imaging.palettes.transport import COLOR_SAMPLES, sample_colors
from ..imaging.reference import Reference
from ..imaging.resample import Size, stretch
from ..paint.painter import Monitor
from ..paint.strokes import Strokes, color_axes
from . import strokes
from .colors import color_helper
from .energy import Canvas, Energy, ImageNetwork
from .gram import SATURATION, gram
from .term import Repaint, Term, Tuning, Window

STYLE_WINDOW = Window(start=0.5, end=1.0)


class Painting(NamedTuple):
    updates: int
    recoloring: float  # how far it first takes the picture to the reference's colours
    relighting: float  # how far its descent may change broad colour and light


# A run's budget. The repaints are keyed by their place in the window. Colours that come early and in full cost the subject.
REPAINTS = {0.4: Painting(7, 0.2, 0.5), 0.7: Painting(9, 0.2, 0.5)}
FINISH = Painting(20, 0.95, 1.0)
WITHOUT_MODEL = Painting(40, 1.0, 1.0)
LEAST_PIXELS, LEAST_CONTRAST = 32 * 32, 0.01


def _check(reference: Reference, colors: Tensor) -> None:
    pixels = float(reference.keep.sum((1, 2, 3)).amax())
    if pixels < LEAST_PIXELS:
        raise ValueError(
            f"'image' has only {pixels:.0f} pixels that count, too few to show a style. Use one of 256 x 256 or more."
        )
    if colors.reshape(-1, COLOR_SAMPLES, 3).std(1).amax() < LEAST_CONTRAST:
        raise ValueError(
            "'image' is one flat colour, so it has no style. Connect a painting, or use Palette Energy for a colour."
        )


def style(
    texture: ImageNetwork,
    network: strokes.StrokeNetwork,
    reference: Reference,
    color: float = 1.0,
    detector: Detector | None = None,
    finish: float = 1.0,
) -> tuple[Term, ...]:
    """The style's term, and a helper for the reference's colours, which the published methods and pushing away need."""
    colors = sample_colors(reference)
    _check(reference, colors)
    axes = color_axes(colors, color)

    def desaturated(image: Tensor) -> Tensor:
        return image if color == 1 else luma(image).lerp(image, color)

    @lru_cache(4)
    def targets_at(size: Size, scale: int, device: torch.device) -> list[strokes.Target]:
        image, keep = reference.within(size[0] * size[1], device)
        return strokes.targets_of(network, Reference(desaturated(image), keep), scale)

    def loss_at(subject: Tensor, mask: Tensor, scale: int, hold: float) -> Callable[[Tensor], Tensor]:
        size = mask.shape[2], mask.shape[3]
        targets = targets_at(size, scale, mask.device)
        loss = strokes.painting_loss(network, targets, desaturated(stretch(subject, size)), mask, scale, hold)
        return lambda image: loss(desaturated(image))

    def painter(painting: Painting, canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Strokes:
        return Strokes(
            partial(loss_at, unpainted),
            painting.updates,
            colors.to(canvas.device),
            color * painting.recoloring,
            axes.to(canvas.device, copy=True),
            relighting=color * painting.relighting,
            faces=None if detector is None else ovals(face_boxes(detector, unpainted), unpainted),
            monitor=monitor,
        )

    repaints = [Repaint(place, partial(painter, painting)) for place, painting in REPAINTS.items()]
    if finish:
        repaints.append(Repaint(1.0, partial(painter, FINISH), finish, refined=True))
    models = (texture, network) if detector is None else (texture, network, detector)
    # A convolutional network has no patch grid to average out.
    draws = 1 if network.any_size else strokes.REFERENCE_DRAWS
    energy = Energy("style", gram(texture, reference, color * SATURATION, draws), models, memory=2**30)
    tuning = Tuning(step=0.156, detail=0.85, nudges=False, redraws=True)
    term = Term(energy, STYLE_WINDOW, tuning, repaints=tuple(repaints), painter=partial(painter, WITHOUT_MODEL))
    return (term, color_helper("style colour", colors, STYLE_WINDOW)._replace(weight=color)) if color else (term,)
