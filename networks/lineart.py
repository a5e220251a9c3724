"""The line drawing network of Chan, Durand and Isola (2022), which ControlNet's line art annotator uses."""

from torch import Tensor, nn

from .network import Network, Part


def _normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU()]


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first, second = ([nn.ReflectionPad2d(1), *_normalised(nn.Conv2d(256, 256, 3))] for _ in range(2))
        self.conv_block = nn.Sequential(*first, *second[:-1])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


def drawer(blocks: int = 3) -> nn.Sequential:
    """RGB to a drawing that is dark on white. The stages are named as in the published weights."""
    stages: list[list[nn.Module]] = [
        [nn.ReflectionPad2d(3), *_normalised(nn.Conv2d(3, 64, 7))],
        [layer for width in (64, 128) for layer in _normalised(nn.Conv2d(width, 2 * width, 3, 2, 1))],
        [_Residual() for _ in range(blocks)],
        [layer for width in (256, 128) for layer in _normalised(nn.ConvTranspose2d(width, width // 2, 3, 2, 1, 1))],
        [nn.ReflectionPad2d(3), nn.Conv2d(64, 1, 7), nn.Sigmoid()],
    ]
    model = nn.Sequential()
    for number, stage in enumerate(stages):
        model.add_module(f"model{number}", nn.Sequential(*stage))
    return model


def from_weights(weights: dict[str, Tensor]) -> Network:
    model = drawer(sum(key.endswith("conv_block.1.weight") for key in weights))
    model.load_state_dict(weights)
    part = Part(model, 256, (0.0,), (1.0,), lambda m, pixels: 1 - m(pixels))
    return Network("a line drawing network", {"lines": lambda: part})
