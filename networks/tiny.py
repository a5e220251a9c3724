"""Decoders in the layout of TAESD (Boer Bohan), arranged for a quick backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 64


def _conv(source: int = WIDTH, target: int = WIDTH, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(source, target, 3, padding=1, bias=bias)


class _Rectified(torch.autograd.Function):
    """relu(conv(x) + skip) with frozen weights. Its gradient needs only the signs, which take half the memory or less."""

    @staticmethod
    def forward(context: Any, x: Tensor, conv: nn.Conv2d, skip: Tensor | None) -> Tensor:
        y = conv(x) if skip is None else conv(x).add_(skip)
        if context.needs_input_grad[0]:
            context.save_for_backward(y > 0, conv.weight)
        return y.relu_()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        positive, weight = context.saved_tensors
        gradient = gradient * positive
        return F.conv_transpose2d(gradient, weight, padding=1), None, gradient if context.needs_input_grad[2] else None


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Sequential(_conv(), nn.Identity(), _conv(), nn.Identity(), _conv())

    def forward(self, x: Tensor) -> Tensor:
        inner = _Rectified.apply(_Rectified.apply(x, self.conv[0], None), self.conv[2], None)
        return _Rectified.apply(inner, self.conv[4], x)


def _doubling(conv: nn.Conv2d) -> nn.ConvTranspose2d:
    """Nearest-neighbour doubling and then `conv`, as one layer with 4/9 of the work and no doubled input to keep."""
    layer = nn.ConvTranspose2d(WIDTH, WIDTH, 4, 2, 1, bias=False)
    summed = 4 * F.avg_pool2d(F.pad(conv.weight.detach(), (1, 1, 1, 1)), 2, 1)
    layer.weight = nn.Parameter(summed.flip(2, 3).transpose(0, 1).contiguous())
    return layer


class TinyDecoder(nn.Module):
    """A latent as the sampler holds it, to a picture in about 0..1 that is 8 times as wide."""

    allows_half = True

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.channels = weights["1.weight"].shape[1]
        layers: list[nn.Module] = [nn.Identity(), _conv(self.channels), nn.ReLU(True)]
        for _ in range(3):
            layers += [_Block(), _Block(), _Block(), nn.Identity(), _conv(bias=False)]
        self.layers = nn.Sequential(*layers, _Block(), _conv(target=3))
        self.layers.load_state_dict(weights)
        for index, layer in enumerate(self.layers):
            if isinstance(layer, nn.Conv2d) and layer.bias is None:
                self.layers[index] = _doubling(layer)
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]

    def forward(self, latent: Tensor) -> Tensor:
        limited = 3 * torch.tanh(latent / 3)
        return self.layers(limited.to(next(self.parameters()).dtype, memory_format=torch.channels_last))


def from_diffusers(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The decoder of an AutoencoderTiny, under the names that ComfyUI's `vae_approx` files use."""
    split = [(key.split(".", 3), tensor) for key, tensor in weights.items() if key.startswith("decoder.layers.")]
    return {f"{int(parts[2]) + 1}.{parts[3]}": tensor for parts, tensor in split}
