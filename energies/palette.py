"""Palette: the term that joins the distance to a few colours to the painters that apply them."""

import math
from functools import partial

import torch
from torch import Tensor

from ..imaging.color import to_lab
from ..imaging.faces.finding import Detector, face_boxes
from ..imaging.palettes.transport import COLOR_SAMPLES
from ..imaging.resample import resize, scaled
from ..paint.assignment import SHOWN, Palette, saturation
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
    """A two-way Chamfer distance, squared, in CIELAB / 100.

    From each pixel to the nearest tint or shade of a colour, and from each colour to the SHOWN share of pixels nearest it.
    Without the second, a grey picture would be near most palettes.
    """
    size = scaled(canvas.size, COLOR_SAMPLES / max(float(canvas.mask.mean()), 1 / 16))
    weights, colors = resize(canvas.mask, size).flatten(), palette.lab.to(canvas.device)[..., None]
    inside = (weights >= weights.max() / 2).nonzero()[:, 0]
    seen = slice(0, 1) if look == "lightness only" else slice(1, 3)

    def loss(view: View) -> Tensor:
        lab = to_lab(resize(view.image, size)).flatten(2).index_select(2, inside)[:, None]
        shades = colors if look == "lightness only" else colors * saturation(lab[:, :, :1], colors[:, :1])
        to_shades, to_colors = (((lab - each)[:, :, seen] / 100).square().sum(2) for each in (shades, colors))
        return to_shades.amin(1).mean(1) + to_colors.topk(math.ceil(SHOWN * len(inside)), largest=False).values.mean((1, 2))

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
