"""Energies for how a picture looks and what it shows."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.embedding import IMAGE_WINDOW, TEXT_WINDOW, image_similarity, text_distance
from ..energies.palette import PALETTE_WINDOW, colors_of, palette
from ..energies.style import STYLE_WINDOW, style
from ..host.library import as_network
from ..imaging.color_text import parse_colors
from .images import to_reference
from .node import NetworkSocket, Node, number
from .terms import ENERGIES, chained, energy_output, ignore_input, term_inputs, tower_input


class StyleEnergy(Node):
    """Pulls toward the brushwork, texture and colours of a reference.

    Expect the reference's surface and colours, not its painter's way of drawing things. Start earlier (0.2) to let the
    style reshape the subject, or later (0.65) to protect it. Use `ignore` to leave out a frame or a signature.
    """

    TITLE, GROUP = "Style Energy", ENERGIES

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("A vision transformer, such as CLIP ViT-B/16."),
            io.Image.Input("image", tooltip="The style. A batch counts as one pooled style."),
            ignore_input(),
            number("color", 1.0, 0, 1, "How far the reference's colours come along. 0 keeps the prompt's."),
            *term_inputs(**STYLE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, network: Any, image: Tensor, color: float, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        return (chained(*style(as_network(network).part("texture"), to_reference(image, ignore), color), **term),)


class PaletteEnergy(Node):
    """Pulls toward a set of colours in given shares, typed or taken from a picture. Needs no network.

    Colours without a share split what the others leave. Include a dark and a light colour, or the picture loses its
    contrast. Guidance gets close to the colours but does not lock them. Chain nodes with masks for a palette per region.
    """

    TITLE, GROUP = "Palette Energy", ENERGIES

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        tooltip = "Hex codes, rgb() or CSS names, each with an optional share, such as '#264653 60%, tomato'. Unused if an image is connected."
        return [
            io.String.Input("colors", default="#264653 40%, #2a9d8f, #e9c46a, #e76f51", multiline=True, tooltip=tooltip),
            io.Image.Input(
                "image", optional=True, tooltip="A picture whose colours are the palette, in place of the typed ones."
            ),
            ignore_input(),
            *term_inputs(**PALETTE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, colors: str, image: Tensor | None = None, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        if image is None:
            return (chained(palette(*parse_colors(colors)), **term),)
        return (chained(palette(*colors_of(to_reference(image, ignore)), "palette (from the image)"), **term),)


class TextEnergy(Node):
    """Pulls toward what a text describes, as CLIP sees it, apart from the prompt.

    It helps most with a mask, with a negative weight, or on a model that ignores the words. A text that is too long for
    the network is refused, not cut.
    """

    TITLE, GROUP = "Text Energy", ENERGIES

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            NetworkSocket.Input("network", tooltip="A CLIP or SigLIP model with its text encoder."),
            io.String.Input("text", default="a sunflower", multiline=True, tooltip="What the picture should show."),
            *term_inputs(**TEXT_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, network: Any, text: str, **term: Any) -> tuple[Any, ...]:
        if not text.strip():
            raise ValueError("'text' is empty. Describe what the picture should show, or bypass this node.")
        embedding = network.part("text")(text)
        return (chained(text_distance(network.part("embedding"), embedding), **term),)


class ImageEnergy(Node):
    """Pulls toward the content of a reference, but not its layout.

    It works with an empty prompt too, and brings some of the reference's colours along. Lower the weight if the picture turns busy. For the layout, use Map Energy.
    """

    TITLE, GROUP = "Image Similarity Energy", ENERGIES

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("An image encoder, such as DINOv2 or CLIP."),
            io.Image.Input("image", tooltip="What the picture should resemble. A batch counts as one pooled target."),
            ignore_input(),
            *term_inputs(**IMAGE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, network: Any, image: Tensor, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        return (chained(*image_similarity(as_network(network).part("embedding"), to_reference(image, ignore)), **term),)
