"""The node that paints a picture with no model."""

import time
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..host.page.results import Result, show
from ..host.painting import paint
from ..host.sampling.patching import at_strength
from .images import from_image, to_image, with_alpha
from .node import EnergySocket, number
from .terms import Chain, EnergyUser, to_terms


class PaintImage(EnergyUser):
    """Paints a style or a palette onto any picture, at its own size. Needs no checkpoint and no VAE.

    It takes Style, Palette, Restoration, and Keep Colours with its `image`, which makes it a colour match. Weights and masks
    count; start_percent, end_percent and finish do not. The other energies need a model to draw with: use FIGD KSampler.
    """

    TITLE = "Paint Image"
    SEARCH = ("style transfer", "recolor", "brand colors", "color match", "filter", "photo")
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image", tooltip="The picture to paint. Each picture of a batch is painted alone."),
            EnergySocket.Input(
                "energy",
                optional=True,
                lazy=True,
                tooltip="What to paint, such as Style Energy or Palette Energy. Several can be chained.",
            ),
            number("strength", 1.0, 0, 10, "How far all the energies go. 0.5 is half as far as 1, and 0 changes nothing."),
        ], [io.Image.Output(tooltip="The painted picture.")]

    @classmethod
    def run(cls, image: Tensor, strength: float, energy: Chain = ()) -> tuple[Any, ...]:
        terms, notes = at_strength([term for term in to_terms(energy) if not term.helper], strength)
        if not terms:
            show(Result("The picture was not painted.", tuple(notes)))
            return (image,)
        started, (pictures, alpha) = time.perf_counter(), to_image(image, "image")
        painted, warnings = paint(pictures, terms)
        names = ", ".join(term.name for term in terms)
        show(Result(f"Painted {names} in {time.perf_counter() - started:.2f} s.", (*notes, *warnings)))
        return (with_alpha(torch.cat([from_image(each) for each in painted]), alpha),)
