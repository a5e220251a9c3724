"""Palette: the term that joins the distance to a few colours to the painters that apply them."""

from functools import partial

import torch
from torch import Tensor

from ..imaging.color import to_lab
from ..imaging.faces.finding import Detector, face_boxes
from ..imaging.filters import weighted_mean
from ..imaging.palettes.transport import COLOR_SAMPLES
from ..imaging.resample import resize, scaled
from ..paint.assignment import Palette, saturation
from ..paint.grade import flatten, grade
from ..paint.painter import Monitor, Painter
from .colors import COLOR_TUNING, color_distance
from .energy import Canvas, Energy, Loss, View
from .term import Repaint, Term, Window

PALETTE_WINDOW = Window(start=0.25, end=1.0)
LOOKS = ("natural", "flat", "hues only", "lightness only")
# The model is given a hint, so that it draws things that suit the colours. A firmer one would compound with the finish.
HINT_PLACE, HINT_AMOUNT = 0.2, 0.3


def _distance_to_nearest(palette: Palette, look: str, canvas: Canvas) -> Loss:
    """The mean squared distance, in CIELAB / 100, to the nearest tint or shade of a colour; or to its lightness alone."""
    size = scaled(canvas.size, COLOR_SAMPLES / max(float(canvas.mask.mean()), 1 / 16))
    weights, colors = resize(canvas.mask, size), palette.lab.to(canvas.device)[..., None, None]

    def loss(view: View) -> Tensor:
        lightness, chroma = to_lab(resize(view.image, size))[:, None].split([1, 2], 2)
        shades = saturation(lightness, colors[:, :1]) * colors[:, 1:]
        apart = lightness - colors[:, :1] if look == "lightness only" else chroma - shades
        return weighted_mean((apart / 100).square().sum(2).amin(1, keepdim=True), weights)

    return loss


def palette(
    colors: Tensor,
    shares: Tensor,
    look: str = "natural",
    name: str = "palette",
    held: Tensor | None = None,
    keep_skin: bool = True,
    detector: Detector | None = None,
) -> Term:
    """`colors` (K, 3) in `shares` (K,). The painters hold only the shares that `held` (K,) marks, and by default all."""
    used = shares > 0
    wanted = Palette(colors[used], (shares if held is None else shares.masked_fill(~held, torch.nan))[used])
    graded = partial(grade, palette=wanted, look="natural" if look == "flat" else look, keep_skin=keep_skin)
    detector = detector if keep_skin and look != "flat" else None

    def hint(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        """A face may still be too blurred to find, so the hint spares every tone of skin."""
        return graded

    def painter(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        if look == "flat":
            return partial(flatten, palette=wanted, monitor=monitor)
        return lambda image, mask, amount: graded(image, mask, amount, faces=face_boxes(detector, image) if detector else None)

    free = look != "flat" and bool(wanted.shares.isnan().all())
    distance = partial(_distance_to_nearest, wanted, look) if free else color_distance(colors, shares)
    energy = Energy(name, distance, models=() if detector is None else (detector,))
    repaints = Repaint(HINT_PLACE, hint, HINT_AMOUNT), Repaint(1.0, painter, refined=look == "flat")
    return Term(energy, PALETTE_WINDOW, COLOR_TUNING._replace(rank=2), repaints=repaints, painter=painter, palette=wanted.colors)
