"""The YuNet face detector, with every candidate decoded at once and none filtered out."""

import torch
from torch import Tensor, nn

from ..network import Network
from .yunet_layers import YuNet, decode

SIDE = 256
ANCHORS = [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]]
STRIDES = [8, 16, 32, 64]


def _priors(height: int, width: int) -> Tensor:
    """The anchor boxes (P, 4), as centre and size in 0..1. kornia's PriorBox loops over every cell, which is slow for a photo."""
    levels = []
    for sides, stride in zip(ANCHORS, STRIDES, strict=True):
        rows, columns = ((torch.arange(length // stride) + 0.5) * stride for length in (height, width))
        levels.append(torch.cartesian_prod(rows, columns, torch.tensor(sides).float())[:, [1, 0, 2, 2]])
    return torch.cat(levels) / torch.tensor([width, height, width, height])


class Detector(nn.Module):
    """RGB (N, 3, H, W), sides a multiple of 64, to candidates (N, P, 15): two corners, five landmarks and a score."""

    side = SIDE
    priors: Tensor

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.model = YuNet(weights)
        self.register_buffer("priors", _priors(SIDE, SIDE))
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        # Its depthwise convolutions are nearly twice as fast with the channels last.
        offsets, logits, overlap = self.model((255 * image.flip(1)).contiguous(memory_format=torch.channels_last))
        # Sampling only uses SIDE, whose priors are on the device already, so no step waits for a copy from the CPU.
        priors = self.priors if image.shape[2:] == (SIDE, SIDE) else _priors(*image.shape[2:]).to(self.priors)
        scores = (logits.softmax(2)[..., 1:] * overlap.clamp(0, 1)).sqrt()
        return torch.cat([decode(offsets, priors), scores], 2)


def from_weights(weights: dict[str, Tensor]) -> Network:
    network = Network("the YuNet face detector", {"faces": lambda: Detector(weights)})
    network.part("faces")
    return network
