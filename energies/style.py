"""Style: give the picture the reference's colours, then descend toward its strokes. docs/method.md gives the reasons."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from ..imaging.color import luma
from ..imaging.faces import Detector, face_mask
from ..imaging.filters import blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import Size, resize, scaled
from ..imaging.transport import COLOR_SAMPLES, match_colors, sample_colors, sample_places
from . import strokes
from .colors import color_helper
from .energy import Canvas, Corrector, Descent, Dose, Energy, ImageNetwork, Loss, View, Wanted, draw_jitter
from .gram import SATURATION, gram
from .term import Term, Tuning, Window

STYLE_WINDOW = Window(start=0.5, end=1.0)
UPDATES = 32  # in a run, at weight 1
# Strokes are laid at this side, whatever the picture's size, so they keep their size relative to it. A larger picture then gets
# a second descent at twice the side, without which it is blurred. A third gives only grain.
STROKE_SIDE = 256
# The anchor is gentle up to a distance at which the subject still reads, and stiff beyond it, where small things dissolve.
ANCHOR_WEIGHT, STILL_READS, STIFFNESS = 1.8, 0.45, 40.0
# A face takes this much of the descent's steps, and of the recolouring's change in lightness. More hides its features.
FACE_FREEDOM, FACE_RELIGHTING = 0.35, 0.6
# With `color` at 0, the weight of the squared change of colour, which the network then does not see.
COLOR_HOLD = 400.0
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


def _scales(size: Size) -> tuple[int, ...]:
    """The descents' sides, in units of STROKE_SIDE."""
    return (1, 2) if size[0] * size[1] > (1.4 * STROKE_SIDE) ** 2 else (1,)


def _sparing_faces(image: Tensor, recoloured: Tensor, faces: Tensor) -> Tensor:
    """`recoloured`, but a face takes only its broad colour, and keeps the contrast that its eyes and mouth are drawn with."""
    size = scaled((image.shape[2], image.shape[3]), 64**2)
    weights, change = resize(faces, size), resize(faces * (recoloured - image), size)
    radius = max(1.0, float(weights.sum().sqrt()) / 3)
    broad = resize(blur(change, radius) / blur(weights, radius).clamp(min=1e-6), (image.shape[2], image.shape[3]))
    return recoloured.lerp((image + broad - (1 - FACE_RELIGHTING) * luma(broad)).clamp(0, 1), faces)


def _anchor_cost(layers: list[strokes.Layer], anchors: list[strokes.Layer]) -> Tensor:
    distance = torch.stack([*map(strokes.subject_distance, layers, anchors)]).mean()
    return distance + STIFFNESS * (distance - STILL_READS).relu() ** 2


def _color_change(image: Tensor, start: Tensor, mask: Tensor) -> Tensor:
    """The mean square of the change in chroma, and of the broad change in luma. Fine changes of luma are the strokes."""
    change = image - start
    broad = blur(luma(change), math.sqrt(image[0, 0].numel()) / 32)
    return weighted_mean((change - luma(change) + broad).square(), mask)


def style(
    texture: ImageNetwork,
    network: strokes.StrokeNetwork,
    reference: Reference,
    color: float = 1.0,
    detector: Detector | None = None,
) -> tuple[Term, ...]:
    """The style's term, and a helper for the reference's colours, as far as `color` asks for them."""
    colors = sample_colors(reference)
    _check(reference, colors)

    def desaturated(image: Tensor) -> Tensor:
        return image if color == 1 else luma(image).lerp(image, color)

    @lru_cache(4)
    def targets_at(size: Size, across: int, device: torch.device) -> list[strokes.Target]:
        image, keep = reference.within(size[0] * size[1], device)
        return strokes.targets_of(network, Reference(desaturated(image), keep), across)

    def loss_at(size: Size, across: int, canvas: Canvas, subject: Tensor, start: Tensor, anchor_weight: float) -> Loss:
        subject, start, mask = (resize(planes, size) for planes in (subject, start, canvas.mask))

        def layers(image: Tensor, jitter: Tensor) -> list[strokes.Layer]:
            return strokes.layers_of(network, desaturated(image), mask, jitter, across)

        targets = targets_at(size, across, canvas.device)
        # A transformer's crops move, so it must see the subject anew in each update.
        fixed_anchor = layers(subject, draw_jitter(1)[0])[-2:] if network.any_size else None

        def loss(view: View) -> Tensor:
            found, anchor = layers(view.image, view.jitter), fixed_anchor or layers(subject, view.jitter)[-2:]
            total = strokes.stroke_distance(found, targets) + anchor_weight * _anchor_cost(found[-2:], anchor)
            return total[None] if color == 1 else total + COLOR_HOLD * (1 - color) ** 2 * _color_change(view.image, start, mask)

        return loss

    def correct(canvas: Canvas) -> Corrector:
        places, scales = sample_places(canvas.mask, COLOR_SAMPLES), _scales(canvas.size)

        def corrector(image: Tensor, dose: Dose) -> Wanted:
            # Below weight 1 the steps are smaller, and above it the subject is held less. Their count follows both ways.
            force = canvas.force(dose.weight)
            touch, excess = min(force, 1.0), max(force, 1.0)
            start = image.lerp(match_colors(image, places, colors.to(image.device)), color * touch)
            faces = torch.zeros_like(canvas.mask) if detector is None else face_mask(detector, image)
            if faces.any():
                start = _sparing_faces(image, start, faces)
            updates = math.ceil(UPDATES * force**0.5 * (1 + len(scales)) / (2 * len(scales)))
            sizes = {across: scaled(canvas.size, (across * STROKE_SIDE) ** 2) for across in scales}
            descents = tuple(
                Descent(loss_at(size, across, canvas, image, start, ANCHOR_WEIGHT / excess), size, updates, touch**2)
                for across, size in sizes.items()
            )
            return Wanted(start, descents, 1 - (1 - FACE_FREEDOM) * faces)

        return corrector

    models = (texture, network) if detector is None else (texture, network, detector)
    # A convolutional network has no patch grid to average out.
    draws = 1 if network.any_size else strokes.REFERENCE_DRAWS
    energy = Energy("style", gram(texture, reference, color * SATURATION, draws), correct, models, memory=2**29)
    term = Term(energy, STYLE_WINDOW, Tuning(step=0.156, detail=0.85))
    if color == 0:
        return (term,)
    # Colours that come earlier cost some of the subject, so the default rule brings them only if the window starts early.
    return term, color_helper("style colour", colors, STYLE_WINDOW, before=STYLE_WINDOW.start)._replace(weight=color)
