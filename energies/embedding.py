"""Distances between embeddings: to a text (Eq. 9.14), or to a picture (section 5.1)."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.palettes.transport import sample_colors
from ..imaging.reference import Reference
from ..imaging.resample import crop, shake, squares
from .colors import color_helper
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Term, Tuning, Window

SHIFT, ZOOM = 0.01, 0.3
# Each update runs the whole network. With half as many, one picture in four misses its subject.
UPDATES = 30
TEXT_WINDOW = Window(start=0.0, end=1.0)
IMAGE_WINDOW = Window(start=0.0, end=1.0)


def _toward(
    name: str, network: ImageNetwork, encode_target: Callable[[torch.device], Tensor], window: Window, tuning: Tuning
) -> Term:
    """One minus the cosine to a target, over crops that change with every step, so that no fixed pattern can fool it."""
    target_on = cache(encode_target)

    def bind(canvas: Canvas) -> Loss:
        target = F.normalize(target_on(canvas.device), dim=-1)
        boxes = canvas.boxes(squares(canvas.box))
        inside = canvas.mask / canvas.mask.amax().clamp(min=1e-8)
        framing = "embedding" if bool((inside == 1).all()) else object()

        def loss(view: View) -> Tensor:
            def crops() -> Tensor:
                visible = 0.5 + inside * (view.image - 0.5)
                return crop(visible, shake(boxes, view.jitter, SHIFT, ZOOM), (network.side, network.side))

            embeddings = F.normalize(view.through(network, framing, crops), dim=-1)
            return (embeddings - target).square().sum(-1).mean(1) / 2

        return loss

    return Term(Energy(name, bind, models=(network,), memory=2**28), window, tuning)


def text_distance(network: ImageNetwork, embedding: Tensor) -> Term:
    """`embedding` (D,) is the text's, from the tower that was trained with `network`."""
    # With no colour term beside it, all of the gradient's broad part would burn the colours. With little, the subject is small.
    tuning = Tuning(step=0.5, reach=30, detail=0.25, updates=UPDATES)
    return _toward("text", network, lambda device: embedding.to(device), TEXT_WINDOW, tuning)


def image_distance(network: ImageNetwork, reference: Reference) -> Term:
    def encode(device: torch.device) -> Tensor:
        pictures = reference.within(4 * network.side**2, device).each()
        boxes = torch.tensor(squares(pictures[0].box), dtype=torch.float32, device=device)
        pooled = []
        for image, keep in pictures:
            embeddings = F.normalize(network(crop(image, boxes, (network.side, network.side))[0]).float(), dim=-1)
            pooled.append(F.normalize(crop(keep, boxes, (8, 8))[0].mean((1, 2, 3)) @ embeddings, dim=-1))
        return torch.stack(pooled).mean(0)

    return _toward("image", network, encode, IMAGE_WINDOW, Tuning(step=0.36, reach=30, updates=UPDATES))


def image_similarity(network: ImageNetwork, reference: Reference) -> tuple[Term, ...]:
    """Embeddings hardly see colour, and alone they drive it wild. So a colour term steadies the first part of the run."""
    colors = color_helper("image colour", sample_colors(reference), Window(0.0, 0.6), places=(0.0, 0.5, 1.0))
    return image_distance(network, reference), colors
