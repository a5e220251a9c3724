"""The YuNet face detector, from kornia, with every candidate decoded at once and none filtered out."""

import torch
from torch import Tensor, nn

from .network import Network

SIDE = 256
ANCHORS = [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]]
STRIDES = [8, 16, 32, 64]


class Detector(nn.Module):
    """RGB squares (N, 3, SIDE, SIDE) to candidates (N, P, 15): two corners, five landmarks and a score."""

    side = SIDE
    priors: Tensor

    def __init__(self, weights: dict[str, Tensor]) -> None:
        from kornia.models.yunet import YuNet
        from kornia.models.yunet.processors import PriorBox

        super().__init__()
        self.model = YuNet("test", pretrained=False)
        self.model.load_state_dict(weights)
        self.register_buffer("priors", PriorBox(ANCHORS, STRIDES, False, (SIDE, SIDE))())
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        from kornia.models.yunet.processors import decode

        output = self.model(255 * image.flip(1))
        points = decode(output["loc"].flatten(0, 1), self.priors.repeat(len(image), 1), [0.1, 0.2])
        scores = (output["conf"][..., 1:] * output["iou"].clamp(0, 1)).sqrt()
        return torch.cat([points.unflatten(0, (len(image), -1)), scores], 2)


def from_weights(weights: dict[str, Tensor]) -> Network:
    network = Network("the YuNet face detector", {"faces": lambda: Detector(weights)})
    network.part("faces")
    return network
