"""Sketch: edges where the drawing has lines, and few elsewhere (Eq. 9.16)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, slope_squared, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import Size, resize, scaled, stretch
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Term, Tuning, Window

PIXELS = 256**2
EDGE_BLUR = 1.5
KNEE = 0.03  # the slope, per pixel, that counts as half an edge
LINE_BLUR = 1.5
CLUTTER = 0.8  # what stray edges cost in all, beside missed lines
SKETCH_WINDOW = Window(start=0.0, end=0.9)


def edges(image: Tensor) -> Tensor:
    """0 where `image` is flat, towards 1 on an edge."""
    slope = slope_squared(blur(image, EDGE_BLUR))
    return slope / (slope + KNEE**2)


def _ink(reference: Reference) -> Tensor | None:
    """The strokes of a drawing, in 0..1, whichever colour they and the paper are. None for any other picture."""
    image, keep = reference
    if keep.mean() < 0.4 and weighted_mean((image - image.mean((2, 3), keepdim=True)).abs(), keep) < 0.05:
        return keep  # one colour on a transparent ground
    grey = luma(image)
    paper = grey[keep > keep.amax() / 2].median()
    ink = (grey - paper).abs() * keep
    ink = ink / ink.amax().clamp(min=0.04)
    marked = (ink > 0.25).float()
    reach = max(3, min(reference.size) // 40) * 2 + 1
    solid = -F.max_pool2d(-marked, reach, 1, reach // 2)
    is_drawing = (ink < 0.12).float().mean() > 0.6 and solid.sum() < 0.1 * marked.sum()
    return ((ink - 0.12) / 0.5).clamp(0, 1) if is_drawing else None


def _working_size(size: Size, network: ImageNetwork | None) -> Size:
    height, width = scaled(size, PIXELS)
    return (height, width) if network is None else (max(16, height // 4 * 4), max(16, width // 4 * 4))


def lines_of(reference: Reference, network: ImageNetwork | None, device: torch.device) -> Tensor:
    """The lines to follow, (N, 1, h, w) in 0..1: a drawing's strokes, or the edges of anything else."""
    found = []
    for picture in reference.within(4 * PIXELS, torch.device("cpu")).each():
        size = _working_size(picture.size, network)
        if (ink := _ink(picture)) is not None:
            # Hairlines and marker strokes should weigh the same.
            lines = blur(stretch(ink, size), LINE_BLUR)
            lines = (lines / lines[lines > 0.1 * lines.amax()].quantile(0.8)).clamp(max=1) if lines.any() else lines
        else:
            image, keep = picture.at(size, device)
            lines = ((network or edges)(image).float() * keep).cpu()
        found.append(lines)
    lines = torch.cat(found)
    if lines.amax() < 0.2:
        raise ValueError(
            "'image' is blank: it has no lines or edges. Connect a drawing or a photo. For a drawing on a transparent ground, also connect its mask to 'ignore'."
        )
    return lines


def sketch(lines: Tensor, network: ImageNetwork | None = None) -> Term:
    """`lines` comes from `lines_of`. `network`, if given, replaces the plain edge filter."""

    def bind(canvas: Canvas) -> Loss:
        size = _working_size(canvas.size, network)
        target, keep = Reference.whole(canvas.own(lines)).fit(size, canvas.device)
        weights = keep * resize(canvas.mask, size)
        # Lines are rare, so they are weighed by their own area.
        weights = weights * (target / weighted_mean(target, weights).clamp(min=1e-3) + CLUTTER * (1 - target))

        def loss(view: View) -> Tensor:
            image = resize(view.image, size)
            drawn = edges(image) if network is None else view.through(network, size, lambda: image[:, None])[:, 0]
            return weighted_mean((drawn - target).square(), weights)

        return loss

    models = () if network is None else (network,)
    energy = Energy("sketch", bind, models=models, memory=len(models) * 2**28, layouts=len(lines))
    return Term(energy, SKETCH_WINDOW, Tuning(step=2.0, reach=0.75, detail=0.9, momentum=0.25))
