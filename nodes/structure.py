"""Energies for what lies where in a picture: faces, maps, lines and pixels."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.dense import MAP_WINDOW, dense_map, face_crops, face_map, map_picture
from ..energies.identity import FACE_WINDOW, aligned_faces, identity
from ..energies.restore import DEGRADATIONS, RESTORE_WINDOW, restore
from ..energies.sketch import SKETCH_WINDOW, lines_of, sketch
from ..host.models.library import as_network
from ..host.models.memory import load
from ..imaging.faces.finding import faces_of
from ..imaging.reference import Reference
from .images import from_image, to_reference
from .node import NetworkSocket, number
from .terms import EnergyNode, chained, energy_output, ignore_input, term_inputs, tower_input


class FaceEnergy(EnergyNode):
    """Gives the face in the picture a person's features and skin tone. Use only faces whose owners agree.

    In mid-run the photo's face is laid over the model's, and the model draws on from it. That brings the photo's expression
    along, and needs a head that is turned about as in the photo, so connect photos from several sides if you have them.

    The prompt must make a face: steps in which none is found are skipped, and counted in the report. For two people, chain
    two nodes with a mask each. A face under about 64 px has too few pixels to carry a likeness; guide a detailer instead.
    In a photo of several people it takes the largest face: paint over the others and connect that mask to `ignore`.
    """

    TITLE = "Face ID Energy"
    SEARCH = ("face reference", "identity", "likeness", "portrait", "guided face")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            NetworkSocket.Input("network", tooltip="A face identity network: AuraFace, or an ArcFace .onnx file."),
            NetworkSocket.Input("detector", tooltip="The YuNet face detector."),
            io.Image.Input("image", tooltip="One or several photos of the person, at any size and any way up."),
            ignore_input(),
            *term_inputs(FACE_WINDOW),
        ], [energy_output(), io.Image.Output(display_name="face", tooltip="The face that was found in each photo, aligned.")]

    @classmethod
    def run(cls, network: Any, detector: Any, image: Tensor, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        recogniser, finder = network.part("identity"), detector.part("faces", "detector")
        close_ups = faces_of(finder, to_reference(image, ignore), load(finder))
        return chained(identity(recogniser, finder, close_ups), **term), from_image(
            aligned_faces(close_ups, recogniser.side).cpu()
        )


class MapEnergy(EnergyNode):
    """Pulls the picture toward the layout of a reference photo.

    The network decides what is kept. A face parser keeps where the hair, eyes and mouth are; a depth network keeps shapes;
    DINOv2 keeps shapes and much of the look. A reference of another shape is fitted inside the picture, and the margins stay free.
    """

    TITLE = "Map Energy (parsing, depth, layout)"
    SEARCH = ("layout reference", "composition", "depth", "segmentation")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            tower_input("A SegFormer parser, Depth Anything, or a vision transformer such as DINOv2."),
            io.Image.Input("image", tooltip="A picture with the wanted layout: a photo, not a ready-made map."),
            NetworkSocket.Input("detector", optional=True, tooltip="YuNet, to compare only the two faces, wherever they are."),
            *term_inputs(MAP_WINDOW),
        ], [
            energy_output(),
            io.Image.Output(display_name="map", tooltip="The layout that the network sees in the reference, to preview."),
        ]

    @classmethod
    def run(cls, network: Any, image: Tensor, detector: Any = None, **term: Any) -> tuple[Any, ...]:
        mapper, reference = as_network(network).part("map"), to_reference(image)
        if detector is None:
            made = dense_map(mapper, reference)
        else:
            finder = detector.part("faces", "detector")
            reference = Reference.whole(face_crops(finder, reference, mapper.side, load(finder)))
            made = face_map(mapper, finder, reference.image)
        return chained(made, **term), from_image(map_picture(mapper, reference, load(mapper)))


class SketchEnergy(EnergyNode):
    """Pulls the picture's edges onto the lines of a drawing or a photo. Needs no network.

    It gives rough control of the layout on a model that has no ControlNet. Check the `lines` output: a drawing's strokes
    count once each, whatever their ink or width, and filled shapes and photos give their edges. What `ignore` leaves out
    stays free. Raise the weight for a closer, plainer result.
    """

    TITLE = "Sketch Energy"
    SEARCH = ("scribble", "line art", "edges", "drawing", "guided by sketch")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image", tooltip="A drawing in any ink on any paper, a logo, or a photo."),
            NetworkSocket.Input(
                "network",
                optional=True,
                tooltip="A network that turns photos into line drawings. Without one, plain edges are used.",
            ),
            ignore_input(),
            *term_inputs(SKETCH_WINDOW),
        ], [energy_output(), io.Image.Output(display_name="lines", tooltip="The lines that it will follow.")]

    @classmethod
    def run(cls, image: Tensor, network: Any = None, ignore: Tensor | None = None, **term: Any) -> tuple[Any, ...]:
        drawer = network and network.part("lines")
        lines = lines_of(to_reference(image, ignore), drawer, load(drawer))
        return chained(sketch(lines, drawer), **term), from_image(lines.image)


class RestoreEnergy(EnergyNode):
    """Makes a full picture from a small, blurred, grey or partly masked one.

    To inpaint, pick `none` and give a mask of what to keep. To follow only a rough layout of colours, pick `downscale` with
    an `amount` of 32 or more. The result can be no sharper than the model's VAE.
    """

    TITLE = "Restoration Energy"
    SEARCH = ("colorize", "colourise", "deblur", "upscale", "restore")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image", tooltip="The small, blurred or grey picture to restore. Any size will do."),
            io.Combo.Input(
                "degradation",
                options=list(DEGRADATIONS),
                default="downscale",
                tooltip="What is wrong with it. Pick 'downscale' to upscale, 'blur' to sharpen, 'grayscale' to colourise, or 'none' with a mask to inpaint.",
            ),
            number(
                "amount",
                8.0,
                1,
                256,
                "With 'downscale': how many times smaller it is than the new picture. With 'blur': the radius, in the new picture's pixels.",
                0.5,
            ),
            *term_inputs(RESTORE_WINDOW),
        ], [energy_output()]

    @classmethod
    def run(cls, image: Tensor, degradation: str, amount: float, **term: Any) -> tuple[Any, ...]:
        return (chained(restore(to_reference(image), degradation, amount), **term),)
