"""Decoders in the layout of TAESD (Boer Bohan), arranged for a quick and small backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 64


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
        adjoint: Any = F.conv2d if layer.transposed else F.conv_transpose2d
        return (
            adjoint(gradient, layer.weight, None, layer.stride, 1),
            None,
            None,
            gradient if context.needs_input_grad[3] else None,
        )


def _conv(source: int = WIDTH, target: int = WIDTH, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(source, target, 3, padding=1, bias=bias)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.ModuleDict({name: _conv() for name in "024"})

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for name, layer in self.conv.items():
            y = _Frozen.apply(y, layer, True, x if name == "4" else None)
        return y


def _doubling(conv: nn.Conv2d) -> nn.ConvTranspose2d:
    """Nearest-neighbour doubling and then `conv`, as one layer with 4/9 of the work."""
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
        # The names are the layers' places in TAESD, whose other layers have no weights.
        doublings = {name: _conv(bias=False) for name in ("7", "12", "17")}
        middle = {str(place): doublings.get(str(place)) or _Block() for place in range(3, 19) if place not in (6, 11, 16)}
        self.layers = nn.ModuleDict({"1": _conv(self.channels), **middle, "19": _conv(target=3)})
        self.layers.load_state_dict(weights)
        self.layers.update({name: _doubling(conv) for name, conv in doublings.items()})
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]

    def forward(self, latent: Tensor) -> Tensor:
        x = (3 * torch.tanh(latent / 3)).to(next(self.parameters()).dtype, memory_format=torch.channels_last)
        for name, layer in self.layers.items():
            x = layer(x) if isinstance(layer, _Block) else _Frozen.apply(x, layer, name == "1", None)
        return x


def from_diffusers(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The decoder of an AutoencoderTiny, under the names that ComfyUI's `vae_approx` files use."""
    split = [(key.split(".", 3), tensor) for key, tensor in weights.items() if key.startswith("decoder.layers.")]
    return {f"{int(parts[2]) + 1}.{parts[3]}": tensor for parts, tensor in split}
