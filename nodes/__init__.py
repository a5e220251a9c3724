"""The nodes: a schema and one call each. ComfyUI's (B, H, W, C) images stop here."""

from comfy_api.latest import ComfyExtension, io

from ..host.page.routes import add_routes
from .appearance import ImageEnergy, StyleEnergy, TextEnergy
from .color import KeepEnergy, PaletteEnergy, SnapPalette
from .fusion import FuseSources, MergeEdit
from .fusion_sampling import FusionDecode, JointSourceFusion
from .loading import LoadNetwork
from .measuring import Measure
from .painting import PaintImage
from .sampling import ApplyGuidance, KSampler, Options
from .structure import FaceEnergy, MapEnergy, RestoreEnergy, SketchEnergy

NODES: list[type[io.ComfyNode]] = [
    KSampler,
    ApplyGuidance,
    PaintImage,
    Options,
    LoadNetwork,
    StyleEnergy,
    PaletteEnergy,
    KeepEnergy,
    TextEnergy,
    ImageEnergy,
    FaceEnergy,
    MapEnergy,
    SketchEnergy,
    RestoreEnergy,
    Measure,
    SnapPalette,
    FuseSources,
    MergeEdit,
    JointSourceFusion,
    FusionDecode,
]


class Extension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        add_routes()
        return NODES
