"""The loader for the networks that energies measure with."""

from typing import Any

from comfy_api.latest import io

from ..host.models import library
from ..networks.downloads import NETWORKS, current_name, short_name
from .node import NetworkSocket, Node


class LoadNetwork(Node):
    """Loads a network with which an energy judges pictures, from models/figd or models/clip_vision.

    Pick VGG-16 for Style, CLIP or SigLIP for Text, and DINOv2 for Image Similarity and Map. Face ID needs
    AuraFace and YuNet. The file may have any name. Nothing is downloaded unless you pick a `download` entry, and Cancel stops it.
    """

    TITLE = "Load Energy Network"
    SEARCH = ("vgg", "clip", "dinov2", "face detector")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        sizes = ", ".join(f"{short_name(name)} {download.megabytes:g} MB" for name, download in NETWORKS.items())
        tooltip = f"A file or a model folder. A 'download' entry is fetched into models/figd when it is first needed: {sizes}."
        return [io.Combo.Input("name", options=library.names(), tooltip=tooltip)], [
            NetworkSocket.Output(display_name="network", tooltip="One network can feed any number of energies.")
        ]

    @classmethod
    def validate_inputs(cls, name: str | None) -> bool | str:
        # A linked name is not known yet.
        return name is None or library.problem_with(current_name(str(name))) or True

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None) -> list[int]:
        return library.fingerprint(current_name(name or ""))

    @classmethod
    def run(cls, name: str) -> tuple[Any, ...]:
        return (library.load(current_name(name)),)
