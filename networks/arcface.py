"""Face identity networks in ONNX format, converted to torch so that they have a gradient."""

from pathlib import Path
from typing import Any

from .network import Network, Part

SIDE = 112


def _any_batch(model: Any) -> Any:
    """Exporters write the flattening before the embedding as a Reshape, often to one row. Flatten takes any batch."""
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape"]
    if len(reshapes) == 1:
        reshapes[0].op_type = "Flatten"
        del reshapes[0].input[1:], reshapes[0].attribute[:]
    return model


def from_file(path: Path) -> Network:
    import onnx
    import onnx2torch

    # External data could name any file on the disk.
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    if any(onnx.external_data_helper.uses_external_data(tensor) for tensor in graph.initializer):
        raise ValueError("it keeps its weights in other files; use a single-file export")
    sizes = [dimension.dim_value for dimension in graph.input[0].type.tensor_type.shape.dim][1:]
    if sizes != [3, SIDE, SIDE] or len(graph.output) != 1:
        raise ValueError(f"it is not a face identity network, which takes 3 x {SIDE} x {SIDE} pixels and gives one vector")
    # Exports from MXNet scale 0..255 themselves; all others take -1..1.
    scales_itself = any(node.op_type == "Sub" for node in graph.node[:3])
    mean, std = ((0.0,), (1 / 255,)) if scales_itself else ((0.5,), (0.5,))
    # The last layer of ArcFace networks can overflow in half precision.
    part = Part(onnx2torch.convert(_any_batch(model)), SIDE, mean, std, lambda m, pixels: m(pixels).flatten(1), half=False)
    return Network("a face identity network", {"identity": lambda: part})
