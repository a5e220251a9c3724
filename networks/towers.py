"""Vision transformers from any library, as embeddings, patch maps and early features."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .network import Part

STYLE_BLOCKS = 3
BLOCK_LISTS = ("resblocks", "blocks", "layers", "layer")


def _blocks(model: nn.Module) -> nn.ModuleList | nn.Sequential | None:
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in BLOCK_LISTS and isinstance(module, nn.ModuleList | nn.Sequential):
            return module if any(isinstance(layer, nn.LayerNorm) for layer in module.modules()) else None
    return None


def _copy(model: nn.Module, depth: int | None = None) -> Any:
    """A model of its own for each part, since ComfyUI moves parts separately. It keeps `depth` blocks."""
    blocks = _blocks(model)
    return copy.deepcopy(model, {} if blocks is None else {id(blocks): copy.deepcopy(blocks[:depth])}).float()


def patch_tokens(model: nn.Module, pixels: Tensor, chosen: slice) -> Tensor:
    """The outputs (N, L, T, C) of the `chosen` blocks, without class and register tokens."""
    outputs: list[Tensor] = []
    hooks = [block.register_forward_hook(lambda _, __, output: outputs.append(output)) for block in list(_blocks(model) or ())[chosen]]
    try:
        model(pixels)
    finally:
        for hook in hooks:
            hook.remove()
    tokens = torch.stack([output[0] if isinstance(output, tuple) else output for output in outputs], 1)
    return tokens[:, :, -math.isqrt(tokens.shape[2]) ** 2 :]


def _early_features(model: nn.Module, pixels: Tensor) -> Tensor:
    return patch_tokens(model, pixels, slice(None))


def _patch_map(model: nn.Module, pixels: Tensor) -> Tensor:
    tokens = patch_tokens(model, pixels, slice(-1, None))[:, 0]
    return tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))


def tower_parts(
    model: nn.Module, embed: Callable[[Any, Tensor], Tensor], side: int, mean: Sequence[float], std: Sequence[float]
) -> dict[str, Callable[[], Any]]:
    parts: dict[str, Callable[[], Any]] = {"embedding": lambda: Part(_copy(model), side, mean, std, embed)}
    if _blocks(model) is not None:
        parts["texture"] = lambda: Part(_copy(model, STYLE_BLOCKS), side, mean, std, _early_features)
        parts["map"] = lambda: Part(_copy(model), side, mean, std, _patch_map)
    return parts
