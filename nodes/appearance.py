"""Energies for how a picture looks and what it shows."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.embedding import IMAGE_WINDOW, TEXT_WINDOW, image_similarity, text_distance
from ..energies.style import STYLE_WINDOW, style
from ..host.library import as_network
from .images import to_reference
from .node import NetworkSocket, Node, number
from .terms import ENERGIES, chained, energy_output, ignore_input, term_inputs, tower_input


class StyleEnergy(Node):
    """Paints the picture with the strokes, texture and colours of a reference, and keeps its subject.

    Expect the reference's surface and colours, not its painter's way of drawing things. A `weight` of 0.3 is a light touch,
    and 3 a full repainting. The strokes are laid when the window ends, so leave `end_percent` at 1. A `start_percent` below 0.5
    also lets the model draw with the reference's colours. Connect `detector` for portraits, and use `ignore` to leave out a frame or a signature.
    """

    TITLE, GROUP = "Style Energy", ENERGIES

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("VGG-16 paints best. CLIP and DINOv2 work too."),
            io.Image.Input("image", tooltip="The style. A batch counts as one pooled style."),
            ignore_input(),
            number("color", 1.0, 0, 1, "How far the reference's colours come along. 0 keeps the prompt's."),
            *term_inputs(STYLE_WINDOW),
            NetworkSocket.Input(
                "detector", optional=True, tooltip="The YuNet face detector. With it, faces are painted more gently."
            ),
        ], [energy_output()]

    @classmethod
    def run(
        cls, network: Any, image: Tensor, color: float, ignore: Tensor | None = None, detector: Any = None, **term: Any
    ) -> tuple[Any, ...]:
        texture, strokes = (as_network(network).part(role) for role in ("texture", "strokes"))
        terms = style(texture, strokes, to_reference(image, ignore), color, detector and detector.part("faces", "detector"))
        return (chained(*terms, **term),)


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
            *term_inputs(TEXT_WINDOW),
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
            *term_inputs(IMAGE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, network: Any, image: Tensor, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        return (chained(*image_similarity(as_network(network).part("embedding"), to_reference(image, ignore)), **term),)
