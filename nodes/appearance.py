"""Energies for how a picture looks and what it shows."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.embedding import IMAGE_WINDOW, TEXT_WINDOW, image_similarity, text_distance
from ..energies.style import STYLE_WINDOW, style
from ..host.models.library import as_network
from .images import to_reference
from .node import NetworkSocket, number
from .terms import EnergyNode, chained, energy_output, ignore_input, term_inputs, tower_input


def _check_text(text: str) -> None:
    if not text.strip():
        raise ValueError("'text' is empty. Describe what the picture should show, or bypass this node.")


class StyleEnergy(EnergyNode):
    """Gives the picture the strokes, texture and colours of a reference, and keeps its subject.

    In a sampler, the unfinished picture is painted twice, and the model draws on from that. The result is then painted once
    more, as far as `finish` says. Expect the reference's surface and colours, not its painter's way of drawing things. A `weight`
    of 0.5 goes half as far as 1, and 3 is a full repainting. Connect `detector` for portraits, and use `ignore` to leave out a
    frame or a signature. For a photograph, connect this node to Paint Image.
    """

    TITLE = "Style Energy"
    SEARCH = ("style transfer", "reference", "style reference", "painting", "restyle", "guided style")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("VGG-16 paints best. CLIP and DINOv2 work too."),
            io.Image.Input(
                "image", tooltip="The reference whose style to take, such as a painting. Several pictures mix into one style."
            ),
            ignore_input(),
            number("color", 1.0, 0, 1, "How far the reference's colours come along. 0 keeps the prompt's."),
            *term_inputs(STYLE_WINDOW),
            NetworkSocket.Input(
                "detector", optional=True, tooltip="The YuNet face detector. With it, faces are painted more gently."
            ),
            number(
                "finish",
                1.0,
                0,
                1,
                "How much is painted onto the sampler's result. 0 leaves only what the model drew, which is softer.",
                optional=True,
            ),
        ], [energy_output()]

    @classmethod
    def run(
        cls,
        network: Any,
        image: Tensor,
        color: float,
        ignore: Tensor | None = None,
        detector: Any = None,
        finish: float = 1.0,
        **term: Any,
    ) -> tuple[Any, ...]:
        texture, strokes = (as_network(network).part(role) for role in ("texture", "strokes"))
        finder = detector and detector.part("faces", "detector")
        return (chained(*style(texture, strokes, to_reference(image, ignore), color, finder, finish), **term),)


class TextEnergy(EnergyNode):
    """Pulls the picture toward what a text describes, in addition to the prompt.

    It helps most with a mask, with a negative weight, or on a model that ignores the words. A text that is too long for
    the network is refused, not cut.
    """

    TITLE = "Text Energy"
    SEARCH = ("clip guidance", "guided by text", "prompt")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            NetworkSocket.Input("network", tooltip="A CLIP or SigLIP model, from Load Energy Network."),
            io.String.Input("text", default="a sunflower", multiline=True, tooltip="What the picture should show."),
            *term_inputs(TEXT_WINDOW),
        ], [energy_output()]

    @classmethod
    def validate_inputs(
        cls, start_percent: float | None = None, end_percent: float | None = None, text: str | None = None
    ) -> bool | str:
        return cls.problem(_check_text, text=text) or cls.window_problem(start_percent, end_percent) or True

    @classmethod
    def run(cls, network: Any, text: str, **term: Any) -> tuple[Any, ...]:
        _check_text(text)
        embedding = network.part("text")(text)
        return (chained(text_distance(network.part("embedding"), embedding), **term),)


class ImageEnergy(EnergyNode):
    """Pulls the picture toward what a reference shows, without copying its layout.

    It works with an empty prompt too, and brings some of the reference's colours along. Lower the weight if the
    picture turns busy. For the layout, use Map Energy.
    """

    TITLE = "Image Similarity Energy"
    SEARCH = ("reference", "reference image", "image prompt", "guided by image")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("The network that judges likeness, such as DINOv2 or CLIP."),
            io.Image.Input("image", tooltip="What the picture should resemble. Several pictures mix into one goal."),
            ignore_input(),
            *term_inputs(IMAGE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, network: Any, image: Tensor, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        return (chained(*image_similarity(as_network(network).part("embedding"), to_reference(image, ignore)), **term),)
