"""The first layers of VGG-16 (Simonyan and Zisserman, 2015), from timm's or torchvision's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..network import IMAGENET, Network, Part

SIDE = 224
# The places of relu1_1, relu2_1, relu3_1 and relu4_1 among the layers. Nothing after them is kept.
TAPS = (1, 6, 11, 18)


def is_vgg16(weights: Mapping[str, Tensor]) -> bool:
    return "features.17.weight" in weights and weights["features.17.weight"].shape == (512, 256, 3, 3)


def _layers(weights: Mapping[str, Tensor], last: int) -> nn.Module:
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs["D"])[: last + 1]
    layers.load_state_dict({key: weights[f"features.{key}"] for key in layers.state_dict()})
    return layers.to(memory_format=torch.channels_last)


def _tapped(layers: nn.Sequential, pixels: Tensor) -> list[Tensor]:
    maps, x = [], pixels.contiguous(memory_format=torch.channels_last)
    for place, layer in enumerate(layers):
        x = layer(x)
        if place in TAPS:
            maps.append(x)
    return maps


def from_weights(weights: Mapping[str, Tensor]) -> Network:
    # Built at once, so that the rest of the file, 98% of it, is let go.
    strokes = Part(_layers(weights, TAPS[-1]), SIDE, *IMAGENET, _tapped, any_size=True)
    texture = Part(_layers(weights, TAPS[-2]), SIDE, *IMAGENET)
    return Network("VGG-16", {"strokes": lambda: strokes, "texture": lambda: texture})
