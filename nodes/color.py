"""The nodes for colour: a palette, snapping to it, and keeping a picture's own colours."""

from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..energies.keep import KEEP_WINDOW, keep_colors
from ..energies.palette import LOOKS, PALETTE_WINDOW, palette
from ..host.models.detector import installed_detector
from ..host.page.progress import show_progress
from ..imaging.color_text import parse_colors, typed_colors
from ..imaging.palettes.picking import main_colors, swatch, without_black_ground
from ..imaging.palettes.snap import snap
from ..paint.keep import KEPT
from .images import from_image, to_image, to_reference, with_alpha
from .node import EnergySocket, NetworkSocket, Node, number
from .terms import Chain, EnergyNode, chained, energy_output, ignore_input, term_inputs, to_terms

SKIN = ("keep", "recolour")
BLACK_GROUND = "the pure black around 'image' was taken for a transparent ground, and left out. Connect Load Image's MASK to 'ignore' to be exact."


class PaletteEnergy(EnergyNode):
    """Gives the picture a set of colours, typed or taken from a picture. Needs no network.

    Whole things take a colour, and keep their light and shade. Skin stays as it is. A share that you type is held; the other
    colours go where they suit the picture. A `weight` of 0.5 goes half as far as 1, and above 1 the colours lose their shading.
    Chain nodes with masks for a palette per region. For a photograph, connect this node to Paint Image. For exact colours, set
    `look` to `flat`, and add Snap to Palette at the end.
    """

    TITLE = "Palette Energy"
    SEARCH = ("color", "color palette", "colour palette", "brand colors", "color reference", "guided color")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        tooltip = "Hex codes, rgb() or CSS names, each with an optional share, such as '#264653 60%, tomato'. Unused if an image is connected."
        look = "'natural' keeps each colour's light and shade, and 'flat' is a poster. 'hues only' keeps the picture's own lightness, and 'lightness only' its own hues."
        detector = "The YuNet face detector; if it is installed, it is used anyway. Without it, wood and sand are taken for skin."
        return [
            io.String.Input("colors", default="#264653, #2a9d8f, #e9c46a, #e76f51", multiline=True, tooltip=tooltip),
            io.Image.Input(
                "image", optional=True, tooltip="A picture whose main colours are the palette, in place of the typed ones."
            ),
            ignore_input(),
            *term_inputs(PALETTE_WINDOW),
            io.Combo.Input("look", options=list(LOOKS), optional=True, tooltip=look),
            NetworkSocket.Input("detector", optional=True, tooltip=detector),
            io.Combo.Input(
                "skin",
                options=list(SKIN),
                optional=True,
                tooltip="Whether skin and hair take the palette too. With 'flat' they always do.",
            ),
        ], [
            energy_output(),
            io.Image.Output(display_name="swatch", tooltip="The colours that it took, each as wide as its share."),
        ]

    @classmethod
    def validate_inputs(
        cls, start_percent: float | None = None, end_percent: float | None = None, colors: str | None = None, image: Any = False
    ) -> bool | str:
        # A connected image is None here, and takes the place of the text.
        unreadable = image is not None and cls.problem(parse_colors, colors=colors)
        return unreadable or cls.window_problem(start_percent, end_percent) or True

    @classmethod
    def run(
        cls,
        colors: str,
        image: Tensor | None = None,
        ignore: Tensor | None = None,
        look: str = "natural",
        detector: Any = None,
        skin: str = "keep",
        **term: Any,
    ) -> tuple[Any, ...]:
        logo = None
        if image is None:
            taken, name = parse_colors(colors), "palette"
            held = torch.tensor([share is not None for _, share in typed_colors(colors)])
        else:
            reference = to_reference(image, ignore)
            logo = without_black_ground(reference) if ignore is None and image.shape[-1] == 3 else None
            taken, name = main_colors(logo or reference), "palette (from the image)"
            held = torch.zeros_like(taken[1], dtype=torch.bool)
        finder = detector.part("faces", "detector") if detector else installed_detector()
        made = palette(*taken, look, name, held, skin == "keep", finder)._replace(notes=(BLACK_GROUND,) if logo else ())
        return chained(made, **term), from_image(swatch(*taken))


class SnapPalette(Node):
    """Makes every pixel exactly one of a palette's colours, with clean edges.

    Put it after VAE Decode, and connect the same energy as the sampler has. Each palette is used inside its own mask, and
    what no mask covers stays as it is. The shapes are cleanest when Palette Energy's `look` is `flat`.
    """

    TITLE = "Snap to Palette"
    SEARCH = ("color quantize", "colour", "posterize", "exact colors")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image", tooltip="The decoded picture."),
            EnergySocket.Input("energy", tooltip="The same energy as the sampler has. Only its palettes are used."),
            number("softness", 1.0, 0, 4, "How wide edges blend, in pixels. 0 leaves nothing but the exact colours."),
        ], [io.Image.Output(tooltip="The picture in the palette's colours.")]

    @classmethod
    def run(cls, image: Tensor, energy: Chain, softness: float) -> tuple[Any, ...]:
        palettes = [(term, term.palette) for term in to_terms(energy) if term.palette is not None and term.weight > 0]
        if not palettes:
            raise ValueError("'energy' holds no palette. Connect a Palette Energy with a weight above 0.")
        pictures, alpha = to_image(image, "image")
        results = []
        for index, picture in enumerate(pictures.split(1)):
            if len(palettes) == 1 and palettes[0][0].mask is None:
                results.append(snap(picture, palettes[0][1], softness, show_progress))
                continue
            masks = torch.cat(
                [term.canvas((picture.shape[2], picture.shape[3]), picture.device, index).mask for term, _ in palettes]
            )
            # A place goes to the one palette whose mask is strongest there, as a blend of two would be a colour of neither.
            chosen = (masks + 1e-3 * (1 - masks.mean((2, 3), keepdim=True))).argmax(0)
            snapped = picture
            for place, (_, found) in enumerate(palettes):
                snapped = torch.where(chosen == place, snap(picture, found, softness, show_progress), snapped)
            results.append(picture.lerp(snapped, masks.sum(0).clamp(max=1)))
        return (with_alpha(from_image(torch.cat(results) if len(results) > 1 else results[0]), alpha),)


class KeepEnergy(EnergyNode):
    """Keeps a picture's colours where they are, while a second pass, an upscaler or an inpaint adds detail. Needs no network.

    With no `image`, it keeps the picture that the sampler starts from. So one Apply FIGD Guidance follows every tile of an
    upscaler and every crop of a detailer. Raise `scale` to leave the model more freedom.
    """

    TITLE = "Keep Colours Energy"
    SEARCH = ("color", "color match", "keep colors", "color drift", "color fix")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input(
                "image",
                optional=True,
                tooltip="The picture whose colours to keep. By default, the one that the sampler starts from.",
            ),
            io.Combo.Input(
                "keep",
                options=list(KEPT),
                tooltip="'colour' lets the model relight the picture, and 'light' lets it recolour it.",
            ),
            number(
                "scale",
                0.09,
                0.01,
                1,
                "The size of the areas whose colour is held, as a share of the picture's side. Finer detail is free.",
                0.01,
            ),
            *term_inputs(KEEP_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, keep: str, scale: float, image: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        return (chained(keep_colors(None if image is None else to_reference(image), keep, scale), **term),)
