"""Vision transformers from any library, as embeddings, patch maps and early features."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..network import Part

STYLE_BLOCKS = 1
STROKE_BLOCKS = 3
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


def block_features(model: nn.Module, pixels: Tensor, numbers: Sequence[int]) -> list[Tensor]:
    """The outputs (N, C, h, w) of some blocks, without class and register tokens."""
    outputs: list[Tensor] = []
    blocks = list(blocks_of(model) or ())
    with ExitStack() as hooks:
        for number in numbers:
            hooks.enter_context(blocks[number].register_forward_hook(lambda _, __, output: outputs.append(output)))
        model(pixels)
    tokens = [output[0] if isinstance(output, tuple) else output for output in outputs]
    side = math.isqrt(tokens[0].shape[1])
    return [each[:, -side * side :].mT.unflatten(2, (side, side)) for each in tokens]


def patch_features(model: nn.Module, pixels: Tensor, block: int = -1) -> Tensor:
    return block_features(model, pixels, [block])[0]


def _stroke_features(model: nn.Module, pixels: Tensor) -> list[Tensor]:
    """Four maps, fine to coarse, as VGG gives. A transformer has none finer than its patches, so 3 x 3 pixels stand in."""

    def neighbourhoods(image: Tensor) -> Tensor:
        return F.unfold(image, 3, stride=2).unflatten(2, (-1, (image.shape[3] - 1) // 2))

    return [neighbourhoods(pixels), neighbourhoods(F.avg_pool2d(pixels, 4)), *block_features(model, pixels, [0, -1])]


def tower_parts(model: nn.Module, side: int, mean: Sequence[float], std: Sequence[float]) -> dict[str, Callable[[], Any]]:
    parts: dict[str, Callable[[], Any]] = {"embedding": lambda: Part(_copy(model), side, mean, std)}
    if blocks_of(model) is not None:
        parts["texture"] = lambda: Part(_copy(model, STYLE_BLOCKS), side, mean, std, patch_features)
        parts["strokes"] = lambda: Part(_copy(model, STROKE_BLOCKS), side, mean, std, _stroke_features)
        parts["map"] = lambda: Part(_copy(model, MAP_BLOCKS), side, mean, std, patch_features)
    return parts
