"""Face identity networks in ONNX format, run in torch so that they have a gradient."""

from pathlib import Path

import torch

from ..network import Network, Part
from ..onnx.reading import read_graph
from ..onnx.running import GraphModule

SIDE = 112


def from_file(path: Path) -> Network:
    graph = read_graph(path)
    if [sizes[1:] for sizes in graph.inputs.values()] != [[3, SIDE, SIDE]] or len(graph.outputs) != 1:
        raise ValueError(f"it is not a face identity network, which takes 3 x {SIDE} x {SIDE} pixels and gives one vector")
    module = GraphModule(graph)
    # Exports from MXNet scale 0..255 themselves; all others take -1..1.
    scales_itself = any(each.kind == "Sub" for each in module.operations[:3])
    mean, std = ((0.0,), (1 / 255,)) if scales_itself else ((0.5,), (0.5,))
    # The last layer of ArcFace networks can overflow in half precision.
    part = Part(module, SIDE, mean, std, lambda m, pixels: m(pixels).flatten(1), half=False)
    # A layer with settings that are not supported then fails here, where the file can be named.
    part(torch.zeros(1, 3, SIDE, SIDE))
    return Network("a face identity network", {"identity": lambda: part})
