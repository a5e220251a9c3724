"""The layers of YuNet (Wu, Peng and Yu), built from its weights. kornia keeps its own in a place that differs between releases."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..tiny.taesd import Weights, under

# For each anchor: a box's centre and size and five landmarks, the logits of "background" and "face", and the box's overlap.
OUTPUTS = (14, 2, 1)


def _conv(weights: Weights, stride: int = 1) -> nn.Conv2d:
    target, seen, side, _ = weights["weight"].shape
    groups = target if seen == 1 else 1
    layer = nn.Conv2d(seen * groups, target, side, stride, side // 2, groups=groups)
    layer.load_state_dict(weights)
    return layer


def _activated(norm: Weights) -> list[nn.Module]:
    """Nothing for the heads' last layers, which have no normalisation."""
    if not norm:
        return []
    layer = nn.BatchNorm2d(len(norm["weight"]))
    layer.load_state_dict(norm)
    return [layer, nn.ReLU(inplace=True)]


def _separable(weights: Weights, *names: str) -> list[nn.Module]:
    """For each name, a 1 x 1 convolution and a depthwise one."""
    units = (under(weights, f"{name}.") for name in names)
    return [
        layer
        for unit in units
        for layer in (_conv(under(unit, "conv1.")), _conv(under(unit, "conv2.")), *_activated(under(unit, "bn.")))
    ]


class YuNet(nn.Module):
    """BGR (N, 3, H, W) in 0..255 to the `OUTPUTS` of every anchor, (N, P, ...) each, from the finest level to the coarsest."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()

        def stage(name: str) -> nn.Sequential:
            return nn.Sequential(*_separable(weights, f"{name}.conv1", f"{name}.conv2"))

        first = _conv(under(weights, "model0.conv1."), stride=2), *_activated(under(weights, "model0.bn1."))
        self.stem = nn.Sequential(*first, *_separable(weights, "model0.conv2"), nn.MaxPool2d(2), stage("model1"), stage("model2"))
        self.levels = nn.ModuleList(stage(f"model{number}") for number in range(3, 7))
        self.heads = nn.ModuleList(stage(f"head.{number}") for number in range(4))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        x, found = self.stem(pixels), []
        for level, head in zip(self.levels, self.heads, strict=True):
            x = level(F.max_pool2d(x, 2))
            found.append(head(x).movedim(1, -1).reshape(len(x), -1, sum(OUTPUTS)))
        return torch.cat(found, 1).split(OUTPUTS, 2)


def decode(offsets: Tensor, priors: Tensor) -> Tensor:
    """Two corners and five landmarks (N, P, 14), from `offsets` to the anchors `priors` (P, 4), with SSD's variances of 0.1 and 0.2."""
    pairs, centre, size = offsets.unflatten(2, (7, 2)), priors[:, None, :2], priors[:, None, 2:]
    points, half = centre + 0.1 * pairs * size, size * (0.2 * pairs[:, :, 1:2]).exp() / 2
    return torch.cat([points[:, :, :1] - half, points[:, :, :1] + half, points[:, :, 2:]], 2).flatten(2)
