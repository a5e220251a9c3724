"""Style: the distance between Gram matrices of a vision transformer's early features (Eq. 9.17)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .palette import colors_of, palette
from .reference import Reference, luma
from .resample import Box, crop, shake, squares
from .term import Canvas, Loss, Term
from .view import ImageNetwork, View, draw_jitter

T = dict(layers=(2,), white=0.0, shift=0.04, draws=4, centre=0.0, fine=1.0, across=None, zoom=0.0, sat=1.0, step=0.15, cstep=0.15, start=0.2, end=0.9)


def _scales(canvas: Canvas, side: int) -> tuple[int, ...]:
    """How many squares lie across the picture in each view. A large picture adds a view nearer its own scale."""
    fine = min(round(min(canvas.size) / side), 3)
    return T["across"] or ((1, fine) if fine > 1 else (1,))


def _gram(features: Tensor, weights: Tensor) -> Tensor:
    """Features (B, N, L, T, C) and token weights (B, N, T) to (B, L, C, C)."""
    weights = weights / weights.sum((1, 2), keepdim=True).clamp(min=1e-8)
    tokens = (features * weights.sqrt()[:, :, None, :, None]).transpose(1, 2).flatten(2, 3)
    return tokens.mT @ tokens


def gram(network: ImageNetwork, reference: Reference, saturation: float = 1.0) -> Term:
    """`network` gives patch tokens (N, L, T, C). Below `saturation` 1 it sees both pictures with less colour."""

    def features(view: View, mask: Tensor, layout: tuple[Box, ...], boxes: Tensor) -> tuple[Tensor, Tensor]:
        boxes = shake(boxes, view.jitter, T["shift"], T["zoom"])

        def crops() -> Tensor:
            return crop(luma(view.image).lerp(view.image, saturation), boxes, (network.side, network.side))

        tokens = view.through(network, (layout, saturation), crops)[:, :, T["layers"][0] : T["layers"][-1] + 1]
        grid = math.isqrt(tokens.shape[3])
        return tokens, crop(mask, boxes, (grid, grid)).flatten(2)

    def bind(canvas: Canvas) -> Loss:
        scales = _scales(canvas, network.side)
        pictures = reference.within((1.5 * network.side * max(scales)) ** 2, canvas.device).each()
        targets, norms, means = [], [], []
        for across in scales:
            layout = squares(pictures[0].box, across)
            seen = [
                features(View(image, jitter), keep, layout, canvas.boxes(layout))
                for image, keep in pictures
                for jitter in draw_jitter(T["draws"]).to(canvas.device)
            ]
            allf = torch.cat([t for t, _ in seen], 1)
            mean = allf.mean((1, 3), keepdim=True) * T["centre"]
            norm = (allf - mean).square().mean((1, 3), keepdim=True).sqrt() ** -T["white"]
            targets.append(sum(_gram((t - mean) * norm, w) for t, w in seen) / len(seen))
            norms.append(norm), means.append(mean)
        layouts = [squares(canvas.whole, across) for across in scales]
        layout = sum(layouts, ())
        boxes, counts = canvas.boxes(layout), [len(part) for part in layouts]

        def loss(view: View) -> Tensor:
            tokens, weights = features(view, canvas.mask, layout, boxes)
            parts = zip(tokens.split(counts, 1), weights.split(counts, 1), targets, norms, means, (1, T["fine"]), strict=False)
            distances = [f * (_gram((t - m) * n, w) - target).flatten(2).norm(dim=2) / target.flatten(2).norm(dim=2) for t, w, target, n, m, f in parts]
            return torch.cat(distances, 1).mean(1)

        return loss

    return Term("style", bind, models=(network,), static=True, step=T["step"], start=T["start"], end=T["end"])


def style(network: ImageNetwork, reference: Reference, color: float = 1.0) -> tuple[Term, ...]:
    """The Gram term, and a colour term as far as `color` asks for the reference's colours."""
    texture = gram(network, reference, saturation=color * T["sat"])
    if color == 0:
        return (texture,)
    colors = palette(*colors_of(reference), name="style colour")
    return texture, colors._replace(step=T["cstep"] * color)
