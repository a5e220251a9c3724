"""Vision transformers from any library, as embeddings, patch maps and early features."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from .network import Part

STYLE_BLOCKS = 1
MAP_BLOCKS = 3
BLOCK_LISTS = ("resblocks", "blocks", "layers", "layer")


def blocks_of(model: nn.Module) -> nn.ModuleList | nn.Sequential | None:
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in BLOCK_LISTS and isinstance(module, nn.ModuleList | nn.Sequential):
            return module if any(isinstance(layer, nn.LayerNorm) for layer in module.modules()) else None
    return None


def _copy(model: nn.Module, depth: int | None = None) -> Any:
    """A model of its own for each part, since ComfyUI moves parts separately. It keeps `depth` blocks."""
    blocks = blocks_of(model)
    return copy.deepcopy(model, {} if blocks is None else {id(blocks): copy.deepcopy(blocks[:depth])}).float()


def patch_features(model: nn.Module, pixels: Tensor, block: int = -1) -> Tensor:
    """The output (N, C, h, w) of one block, without class and register tokens."""
    outputs: list[Tensor] = []
    with list(blocks_of(model) or ())[block].register_forward_hook(lambda _, __, output: outputs.append(output)):
        model(pixels)
    tokens = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].mT.unflatten(2, (side, side))


def tower_parts(
    model: nn.Module, embed: Callable[[Any, Tensor], Tensor], side: int, mean: Sequence[float], std: Sequence[float]
) -> dict[str, Callable[[], Any]]:
    parts: dict[str, Callable[[], Any]] = {"embedding": lambda: Part(_copy(model), side, mean, std, embed)}
    if blocks_of(model) is not None:
        parts["texture"] = lambda: Part(_copy(model, STYLE_BLOCKS), side, mean, std, patch_features)
        parts["map"] = lambda: Part(_copy(model, MAP_BLOCKS), side, mean, std, patch_features)
    return parts
