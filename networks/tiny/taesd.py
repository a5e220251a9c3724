"""Autoencoders in the layout of TAESD (Boer Bohan), built from their weights and arranged for a quick and small backward pass."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Weights = dict[str, Tensor]
Stage = Callable[[Tensor], Tensor]
Tiling = Callable[[Stage], Stage]  # makes a stage run in tiles, which are cut on the grid of its input

# The channels of the layer nearest the picture, as colour channels and the side of the patch that is folded into them.
PICTURES = {3: (3, 1), 4: (4, 1), 12: (3, 2), 16: (4, 2)}


class _Frozen(torch.autograd.Function):
    """layer(x) + skip, rectified or not. With frozen weights the gradient needs only the signs, not the activations."""

    @staticmethod
    def forward(context: Any, x: Tensor, layer: nn.Conv2d | nn.ConvTranspose2d, rectify: bool, skip: Tensor | None) -> Tensor:
        y = layer(x) if skip is None else layer(x).add_(skip)
        if context.needs_input_grad[0]:
            context.layer = layer
            context.save_for_backward(y > 0 if rectify else None)
        return y.relu_() if rectify else y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, Tensor | None]:
        layer, (positive,) = context.layer, context.saved_tensors
        gradient = gradient if positive is None else gradient * positive
        if layer.transposed:
            source = F.conv2d(gradient, layer.weight, None, layer.stride, 1)
        else:
            source = F.conv_transpose2d(gradient, layer.weight, None, layer.stride, 1, layer.stride[0] - 1, layer.groups)
        return source, None, None, gradient if context.needs_input_grad[3] else None


def _conv(weights: Weights, source: int, stride: int = 1) -> nn.Conv2d:
    target, seen, side, _ = weights["weight"].shape
    layer = nn.Conv2d(source, target, side, stride, side // 2, groups=source // seen, bias="bias" in weights)
    layer.load_state_dict(weights)
    return layer


def _doubling(weight: Tensor) -> nn.ConvTranspose2d:
    """Nearest-neighbour doubling and then a 3 x 3 convolution, as one layer with 4/9 of the work."""
    layer = nn.ConvTranspose2d(weight.shape[1], len(weight), 4, 2, 1, bias=False)
    summed = 4 * F.avg_pool2d(F.pad(weight.float(), (1, 1, 1, 1)), 2, 1)
    layer.load_state_dict({"weight": summed.flip(2, 3).transpose(0, 1)})
    return layer


def under(weights: Weights, prefix: str) -> Weights:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def places(weights: Weights) -> list[int]:
    """The positions of the layers that have weights."""
    return sorted({int(key.partition(".")[0]) for key in weights})


class _Layer(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, rectify: bool) -> None:
        super().__init__()
        self.conv, self.rectify = conv, rectify

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return _Frozen.apply(x, self.conv, self.rectify, skip)


class _Block(nn.Module):
    """A residual block. Those of TAEF2 nearest the latent first add a branch that is normalised over the whole picture."""

    def __init__(self, weights: Weights, width: int) -> None:
        super().__init__()
        self.first, self.second, self.third = (_Layer(_conv(under(weights, f"conv.{place}."), width), True) for place in "024")
        self.pool = None
        if pool := under(weights, "pool."):
            wide = len(pool["0.weight"])
            self.pool = nn.Sequential(
                nn.Conv2d(width, wide, 1, bias=False), nn.GroupNorm(4, wide), nn.ReLU(), nn.Conv2d(wide, width, 1, bias=False)
            )
            self.pool.load_state_dict(pool)

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.pool is None else x + self.pool(x)
        return self.third(self.second(self.first(x)), x)


def _layers(weights: Weights, enlarging: bool) -> Iterator[nn.Module]:
    """In this layout a convolution with no bias changes the size, and one that is followed by a place with no weights is rectified."""
    taken = places(weights)
    width = weights[f"{taken[0]}.weight"].shape[1]
    for place in taken:
        own = under(weights, f"{place}.")
        if "weight" not in own:
            yield _Block(own, width)
            continue
        resizes = "bias" not in own
        conv = _doubling(own["weight"]) if resizes and enlarging else _conv(own, width, 2 if resizes else 1)
        yield _Layer(conv, place + 1 not in taken and place != taken[-1])
        width = conv.out_channels


class _Half(nn.Module):
    """The layers at the latent's size are `coarse`. They always see the whole picture, and only the `fine` ones are tiled."""

    allows_half = True

    def __init__(self, weights: Weights, latent_channels: int, enlarging: bool) -> None:
        super().__init__()
        layers: list[Any] = list(_layers(weights, enlarging))
        resizing = [index for index, layer in enumerate(layers) if isinstance(layer, _Layer) and layer.conv.bias is None]
        cut = resizing[0] if enlarging else resizing[-1] + 1
        order = 1 if enlarging else -1
        self.coarse, self.fine = (nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:]))[::order]
        channels, picture = (layers[0].conv.in_channels, layers[-1].conv.out_channels)[::order]
        # Flux.2's sampler holds 2 x 2 cells of the autoencoder's latent in each of its own.
        self.packing = math.isqrt(latent_channels // channels)
        if channels * self.packing**2 != latent_channels:
            raise ValueError(f"its latent has {channels} channels, not {latent_channels}")
        self.colors, self.patch = PICTURES[picture]
        self.fine_scale = self.patch * 2 ** len(resizing)
        self.scale = self.packing * self.fine_scale  # pixels along one of the sampler's cells
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]

    def _cast(self, x: Tensor) -> Tensor:
        return x.to(next(self.parameters()).dtype, memory_format=torch.channels_last)


class TinyDecoder(_Half):
    """A latent (B, C, h, w) to RGB in about 0..1."""

    def __init__(self, weights: Weights, latent_channels: int) -> None:
        super().__init__(weights, latent_channels, enlarging=True)

    def forward(self, latent: Tensor, tiling: Tiling = lambda stage: stage) -> Tensor:
        features = self.coarse(self._cast(3 * torch.tanh(F.pixel_shuffle(latent, self.packing) / 3)))
        return F.pixel_shuffle(tiling(self.fine)(features), self.patch)[:, :3]


class TinyEncoder(_Half):
    """RGB in 0..1 to a latent (B, C, h, w). Where the latent holds transparency, the picture is taken as opaque."""

    def __init__(self, weights: Weights, latent_channels: int) -> None:
        super().__init__(weights, latent_channels, enlarging=False)

    def forward(self, image: Tensor, tiling: Tiling = lambda stage: stage) -> Tensor:
        def encode_cells(cells: Tensor) -> Tensor:
            return self.fine(self._cast(F.pixel_shuffle(cells, self.fine_scale // self.patch)))

        # Tiles are counted in cells, so each cell's pixels are folded into its channels.
        patches = F.pixel_unshuffle(F.pad(image, (0, 0, 0, 0, 0, self.colors - 3), value=1), self.patch)
        cells = F.pixel_unshuffle(patches, self.fine_scale // self.patch)
        return F.pixel_unshuffle(self.coarse(tiling(encode_cells)(cells)), self.packing)
